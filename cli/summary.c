#include "commands.h"
#include "model.h"

coh_status run_summary(const arguments *args) {
    return coh_model_summary(model_open(args), stdout);
}

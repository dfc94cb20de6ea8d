/* cohort: distributed neural-network training for C. This header includes all the others. */
#ifndef COHORT_COHORT_H
#define COHORT_COHORT_H

#include <cohort/auto.h>
#include <cohort/callbacks.h>
#include <cohort/checkpoint.h>
#include <cohort/cluster.h>
#include <cohort/cluster_strategy.h>
#include <cohort/control.h>
#include <cohort/coordinator.h>
#include <cohort/core.h>
#include <cohort/dataset.h>
#include <cohort/decoder.h>
#include <cohort/device.h>
#include <cohort/distributed_dataset.h>
#include <cohort/files.h>
#include <cohort/function.h>
#include <cohort/hooks.h>
#include <cohort/image.h>
#include <cohort/interrupt.h>
#include <cohort/iterator.h>
#include <cohort/layer.h>
#include <cohort/layers.h>
#include <cohort/loss.h>
#include <cohort/metric.h>
#include <cohort/model.h>
#include <cohort/notice.h>
#include <cohort/ops.h>
#include <cohort/optimizer.h>
#include <cohort/predictor.h>
#include <cohort/profile.h>
#include <cohort/ragged.h>
#include <cohort/random.h>
#include <cohort/records.h>
#include <cohort/replica.h>
#include <cohort/schedule.h>
#include <cohort/strategy.h>
#include <cohort/table.h>
#include <cohort/table_model.h>
#include <cohort/tape.h>
#include <cohort/tensor.h>
#include <cohort/tfds.h>
#include <cohort/tpu.h>
#include <cohort/train.h>
#include <cohort/workers.h>

#endif

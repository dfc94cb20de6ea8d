/* The fuzzer of traced programs. An input is a model's config, which the fuzzer of Keras's configs
 * then loads, writes and reads back, runs and trains. */
#include "fuzz.h"

#define PART "`module`:`cohort`,`class_name`:`Traced`,`config`:{`version`:1,"
#define ROWS "{`dtype`:`float32`,`shape`:[-1,null,2]}"
#define SAME "{`dtype`:`float32`,`shape`:[-1,[`dim`,0,1],2]}"
#define SCALAR "{`dtype`:`float32`,`shape`:[]}"
#define MATRIX "{`dtype`:`float32`,`shape`:[2,2]}"

/* Each starts from the input 0, its mask 1 and the weight 2, and its last value is the output. */
static const struct {
    int values;
    const char *ops;
} layers[] = {
    {10, "[`matmul`,[3],0,2],[`softmax`,[4],3,-1],[`reshape`,[5],4,[[`*`,[`dim`,0,1],-1],2]],"
         "[`full`,[6],`float32`,[],[`pow`,[`//`,[`dim`,0,1],2],0.5]],[`mul`,[7],5,6],"
         "[`reshape`,[8],7,[-1,[`dim`,4,1],2]],[`cumsum`,[9],8,1]"},
    {11, "[`einsum`,[3],`btc,cd->btd`,[0,2]],[`pad`,[4],3,1,1,2,0.0],[`slice`,[5],4,1,0,-3],"
         "[`strided_slice`,[6],5,1,-9223372036854775808,-9223372036854775808,-1],"
         "[`tensor_from`,[7],`int32`,[2],`0100000000000000`],[`gather`,[8],6,7,2],"
         "[`stack`,[9],[8,0],1],[`max`,[10],9,[[1],0]]"},
    {11, "[`reshape`,[3],2,[1,2,2]],[`conv_with`,[4],0,3,[1,0,0,1,0,1,0,0,0,0,0]],"
         "[`max_pool_with`,[5],4,[1,2,0,1,0,0,0,0,0,0,0]],[`full`,[6],`int64`,[],7],"
         "[`random_normal`,[7],6,[-1,1,2],0,1],[`transpose`,[8],7,[[0,2,1],0]],"
         "[`numbers`,[9],`float32`,[2],[1,[`dim`,0,1]]],[`clip`,[10],5,7,9]"},
    {11, "[`sum`,[3],0,[[1],0]],[`scan`,[8,9],[3],[0],1,0,0,{`inputs`:[4,5],`ops`:["
         "[`matmul`,[6],4,2],[`atan2`,[7],6,5]],`outputs`:[7,6]}],[`sort`,[10],9,1]"},
    {13, "[`global_rows`,[3]],[`full`,[4],`int64`,[],1],[`while`,[9],[3],{`inputs`:[5],`ops`:["
         "[`less`,[6],5,4]],`outputs`:[6]},{`inputs`:[7],`ops`:[[`add`,[8],7,4]],`outputs`:[8]}],"
         "[`greater`,[10],9,4],[`cond`,[],10,{`inputs`:[],`ops`:[[`check`,[],1,1,`{}`]],"
         "`outputs`:[]},{`inputs`:[],`ops`:[[`matmul`,[11],0,2]],`outputs`:[]}],"
         "[`where`,[12],10,0,11]"},
    {11, "[`tape_begin`,[3]],[`matmul`,[4],0,2],[`tanh`,[5],4],[`custom_gradient`,[8],[4],[5],"
         "{`inputs`:[6],`ops`:[[`mul`,[7],6,5]],`outputs`:[7]}],[`tape_end`,[],3],"
         "[`vjp`,[9],3,[8],[0],[4]],[`add`,[10],9,8]"},
};

static const char loss[] =
    "{" PART "`programs`:[{`inputs`:[" ROWS "," SAME ",null],`whole_batch`:true,`values`:8,`ops`:["
    "[`sub`,[6],0,1],[`mean`,[7],6,[[0,1,2],0]]],`outputs`:[7],`masks`:[null],`results`:[" SCALAR
    "]}]}}";
static const char metric[] =
    "{" PART "`state`:{`dtype`:`float32`,`shape`:[1]},`programs`:[{`inputs`:[" ROWS "," SAME
    ",null,{`dtype`:`float32`,`shape`:[1]}],`values`:11,`ops`:[[`sum`,[8],1,[[0,1,2],0]],"
    "[`all_reduce`,[9],0,8],[`add`,[10],3,9]],`outputs`:[10],`masks`:[null],`results`:[null]}]}}";
static const char optimizer[] =
    "{" PART "`learning_rate`:{" PART "`programs`:[{`inputs`:[" SCALAR "],`values`:3,`ops`:["
    "[`cos`,[2],0]],`outputs`:[2],`masks`:[null],`results`:[null]}]}},`weights`:[" MATRIX "],"
    "`variables`:[" MATRIX "],`programs`:[{`inputs`:[" SCALAR "," MATRIX "],`values`:7,`ops`:["
    "[`variable`,[4],1],[`variable`,[5],2],[`assign`,[],5,4],[`mul`,[6],0,1],[`assign`,[],4,6]],"
    "`outputs`:[],`masks`:[]}]}}";

static void sow_traced(void) {
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        seed_text("./m/config.json",
                  "{`class_name`:`Sequential`,`config`:{`layers`:[{`class_name`:`InputLayer`,"
                  "`config`:{`batch_shape`:[null,null,2]}},{" PART "`group`:`own`,`inputs`:1,"
                  "`outputs`:1,`variables`:[{`name`:`w`,`dtype`:`float32`,`shape`:[2,2],`path`:"
                  "`vars/0`,`trainable`:true,`l2`:0.1}],`programs`:[{`inputs`:[{`dtype`:`float32`,"
                  "`shape`:[-1,null,2],`mask`:2}],`values`:%d,`ops`:[[`variable`,[2],0],%s],"
                  "`outputs`:[%d,null],`masks`:[1,null],`results`:[" SAME ",null]}]}}]},"
                  "`compile_config`:{`loss`:%s,`metrics`:[%s],`optimizer`:%s}}",
                  layers[i].values, layers[i].ops, layers[i].values - 1, i % 2 ? loss : "`mse`",
                  i % 3 ? "`mae`" : metric, i < 4 ? "`sgd`" : optimizer);
        if (i % 2)
            seed_text("./m/metadata.json", "{}");
        seed_end();
    }
}

static coh_status run_traced(const input *given) {
    return keras_fuzzer.run(given);
}

const fuzzer traced_fuzzer = {"traced", run_traced, sow_traced};

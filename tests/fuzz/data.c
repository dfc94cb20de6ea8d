/* The fuzzers of data: files are read as a table and as a dataset. The data is "./d", a file or a
 * folder. The part "how" is a byte of the bits below. */
#include "fuzz.h"

enum {
    SKIPS = 1,
    HAS_HEADER = 2,
    LACKS_HEADER = 4,
    IS_LATIN = 8,
    TRAINS = 16,
    MIXES = 32,
    PLAIN = 64 /* no meaning, but it makes the byte a letter */
};

static void seed_how(int bits) {
    seed_text("how", "%c", PLAIN | bits);
}

static coh_status train(coh_table *table) {
    const int last = coh_table_column_count(table) - 1;
    const coh_plan *plan =
        coh_auto(table, .label = last > 0 ? coh_table_column_name(table, last) : NULL);
    TRY(outcome(plan));
    coh_dataset *rows = coh_table_for(table, plan->model, .purpose = COH_FOR_EVALUATION);
    return drain(coh_iterate(coh_batch(rows, 8)), rows);
}

static coh_status read_table(const char *path, const char *split, int how) {
    coh_table *table = coh_table_open(path, .split = split, .skip_damaged = how & SKIPS,
                                      .header = how & HAS_HEADER     ? COH_HEADER_YES
                                                : how & LACKS_HEADER ? COH_HEADER_NO
                                                                     : COH_HEADER_AUTO,
                                      .encoding = how & IS_LATIN ? "windows-1252" : NULL,
                                      .mix_files = how & MIXES);
    TRY(outcome(table));
    TRY(outcome(coh_table_summary(table, sink()) == COH_OK));
    TRY(outcome(coh_table_dump(table, sink(), 0) == COH_OK));
    coh_dataset *examples = coh_table_examples(table);
    TRY(drain(coh_iterate(examples), examples));
    return how & TRAINS ? train(table) : COH_OK;
}

static void read_on(coh_dataset *rows, int how) {
    rows = how & SKIPS ? coh_skip_damaged(rows) : rows;
    rows = coh_batch(how & MIXES ? coh_shuffle(rows, COH_SHUFFLE_AUTO) : rows, 3);
    drain(coh_iterate(rows), rows);
    coh_error_clear();
}

static coh_status read_data(const input *given) {
    const char *path = file_exists("./d.npz") ? "./d.npz" : "./d";
    const part split = input_part(given, "split");
    const int how = input_byte(given, "how");
    read_on(coh_load(path, split.size ? split.data : NULL), how);
    return read_table(path, split.size ? split.data : NULL, how);
}

/* IDX, .npy and .npz */

static coh_status run_arrays(const input *given) {
    input_lay_out(given);
    return read_data(given);
}

static void seed_idx(const char *name, int type, int size, int rank) {
    unsigned char bytes[256] = {0, 0, type, rank};
    for (int axis = 0; axis < rank; axis++)
        bytes[7 + 4 * axis] = 2;
    const size_t start = 4 + 4 * rank, end = start + (size << rank);
    for (size_t i = start; i < end && i < sizeof bytes; i++)
        bytes[i] = i - start;
    seed_part(name, bytes, end);
}

static void seed_npy(const char *name, const char *type, const char *order) {
    char bytes[256] = "\x93NUMPY\x01";
    const int length =
        snprintf(bytes + 10, 80, "%-79s",
                 scope_adopt_text(memory_format(
                     "{'descr': '%s', 'fortran_order': %s, 'shape': (2, 1, 3), }", type, order)));
    bytes[8] = (char)length;
    bytes[10 + length + 1] = 1;
    seed_part(name, bytes, 10 + length + 6 * (type[2] - '0'));
}

static void sow_arrays(void) {
    static const int idx_types[][2] = {{8, 1}, {9, 1}, {11, 2}, {12, 4}, {13, 4}, {14, 8}};
    for (size_t i = 0; i < COUNT_OF(idx_types); i++) {
        seed_idx(i % 2 ? "./d" : "./d+g", idx_types[i][0], idx_types[i][1], 1 + (int)i % 3);
        seed_end();
    }
    seed_idx("./d/t10k-images-idx3-ubyte.gz+g", 8, 1, 3);
    seed_idx("./d/t10k-labels-idx1-ubyte", 8, 1, 1);
    seed_text("split", "test");
    seed_end();
    static const char *const types[] = {"<f2", ">f4", "<f8", "|b1", "|u1", ">u2", "<u8", "<i4"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        seed_npy(i % 3 ? "./d" : "./d+g", types[i], i % 2 ? "True" : "False");
        seed_end();
    }
    seed_npy("./d.npz/x_train.npy", "<f4", "False");
    seed_npy("./d.npz/y_train.npy", "<i8", "True");
    seed_npy("./d.npz/sample_weight_train.npy", "<f4", "False");
    seed_npy("./d.npz/x_test.npy", "|i1", "False");
    seed_end();
    const coh_tensor arrays[] = {coh_ones(COH_FLOAT32, COH_SHAPE(12, 2)),
                                 coh_ints(COH_SHAPE(12), (int32_t[12]){1, 0, 1, 1, 1, 1})};
    coh_save_npz("a.npz", ((const char *[]){"x", "y"}), arrays, 2, .compress = true);
    seed_file("./d", "a.npz");
    seed_end();
}

const fuzzer arrays_fuzzer = {"arrays", run_arrays, sow_arrays};

/* CSV and lines of text */

static coh_status run_csv(const input *given) {
    input_lay_out(given);
    read_on(coh_text_lines("./d", .max_record_bytes = 60), input_byte(given, "how"));
    return read_data(given);
}

static void sow_csv(void) {
    static const struct {
        int how;
        const char *name, *text;
    } files[] = {
        {0, "./d", "a,b,c\n1,2.5,x\n-3,1e3,`y, ``z``\n!`\nNA,,true\n"},
        {0, "./d+g", "\xef\xbb\xbfsep=;\r\nkg;cm\r\n1,5;1.234,5\r\n(2);3-\r\nTotal;9\r\n"},
        {0, "./d", "Title\t\t\n# note\nt\tv\tw\ns\tm\t-\n1\t2\t3\n4\t\u22125\t\uff16\n"},
        {LACKS_HEADER, "./d", "1|2\n3|inf\n"},
        {0, "./d", "`a`,`b`\n`1`,2,3\n`2`,4,1 000\n"},
        {IS_LATIN | SKIPS, "./d", ",Unnamed: 1,caf\xe9\n0,1,2\n1,2\n2,#N/A,3\n"},
        {TRAINS, "./d",
         "id,price,share,tags,note,day,kind\n"
         "1,$5,1%,a|b,a fine day out,2024-01-02,x\n2,$7,2%,b,not so fine,2024-01-03,y\n"
         "3,$1,3%,a,rain all day,2024-02-02,x\n4,,4%,c|a,what a day,2024-03-02,y\n"
         "5,$2,5%,a,out and about,2024-04-02,x\n6,$3,6%,b,so so day,2024-05-02,y\n"
         "7,$5,7%,a,all is well,2024-06-02,x\n8,$8,8%,b,not at all,2024-07-02,y\n"
         "9,$9,9%,a,fine by me,2024-08-02,x\n10,-$4,1%,c,day by day,2024-09-02,y\n"},
        {TRAINS, "./d",
         "a,b,y\n1,u,.5\n2,v,1.5\n?,u,2.5\n4,v,3\n5,u,4.5\n6,v,5\n7,u,6.5\n8,v,7\n9,u,8.5\n1,v,"
         "9\n"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        seed_how(files[i].how);
        seed_text(files[i].name, "%s", files[i].text);
        seed_end();
    }
    seed_part("./d",
              "\xff\xfe"
              "a\0,\0b\0\n\0"
              "1\0,\0"
              "2\0\n\0",
              18);
    seed_end();
    seed_how(MIXES);
    seed_text("./d/a.csv", "x,y\n1,2\n");
    seed_text("./d/b.csv", "y,x\n3,4\ny,x\n5,6\n");
    seed_end();
}

const fuzzer csv_fuzzer = {"csv", run_csv, sow_csv};

/* TFRecord, tf.Example and TensorFlow Datasets */

static coh_status run_records(const input *given) {
    input_lay_out(given);
    const int how = input_byte(given, "how");
    const coh_feature features[] = {
        {.name = "f", .dtype = COH_FLOAT32, .shape = {1, {2}}, .default_value = coh_scalar(0)},
        {.name = "n", .dtype = COH_INT32},
        {.name = "raw", .dtype = COH_UINT8, .shape = {2, {2, 2}}},
        {.name = "s", .dtype = COH_STRING},
        {.name = "v", .dtype = coh_ragged_dtype(COH_INT32)}};
    if (!file_is_folder("./d")) {
        coh_dataset *records = coh_tfrecords("./d", .max_record_bytes = 400);
        read_on(coh_parse_examples(records, features, COUNT_OF(features)), how);
        read_on(coh_fixed_records("./d", 7, .header_bytes = 2, .footer_bytes = 1), how);
    }
    return read_data(given);
}

/* One grey pixel. */
static const char PNG[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0:~\x9bU"
                          "\0\0\0\nIDATx\x9c\x63\xf8\x0f\0\x01\x01\x01\0\xb1\x38\xf6\x14"
                          "\0\0\0\0IEND\xae\x42`\x82";

/* The four bytes "abcd". */
static const char ZLIB[] = "\x78\x9c\x4b\x4c\x4a\x4e\x01\x00\x03\xd8\x01\x8b";

static coh_span example(int32_t number) {
    const coh_column features[] = {
        {.name = "f", .values = coh_floats(COH_SHAPE(2), (float[]){0.5F, (float)number})},
        {.name = "n", .values = coh_ints(COH_SCALAR_SHAPE, &number)},
        {.name = "p",
         .values =
             coh_tensor_from_spans(COH_STRING, COH_SCALAR_SHAPE, &(coh_span){PNG, sizeof PNG - 1})},
        {.name = "raw", .values = coh_ones(COH_UINT8, COH_SHAPE(2, 2))},
        {.name = "s", .values = coh_strings(COH_SHAPE(1), (const char *[]){"word"})},
        {.name = "v", .values = coh_ints(COH_SHAPE(number + 1), (int32_t[]){300, -1})},
        {.name = "z",
         .values = coh_tensor_from_spans(COH_STRING, COH_SCALAR_SHAPE,
                                         &(coh_span){ZLIB, sizeof ZLIB - 1})}};
    const coh_span *record = coh_data(coh_encode_example(features, COUNT_OF(features)));
    REQUIRE(record);
    return *record;
}

static void seed_examples(const char *name) {
    char bytes[1024], *end = bytes;
    for (int32_t i = 0; i < 2; i++) {
        const coh_span record = example(i);
        end = stpcpy(mempcpy(end, record.data, record.count), RECORD_BREAK);
    }
    seed_part(name, bytes, end - bytes);
}

static void seed_tfds(const char *split, const char *features) {
    seed_text("split", "%s", split);
    seed_text("./d/dataset_info.json",
              "{`name`:`t`,`version`:`1.0.0`,`fileFormat`:`tfrecord`,`splits`:[{`name`:`train`,"
              "`shardLengths`:[`2`],`filepathTemplate`:`{DATASET}-{SPLIT}.{FILEFORMAT}-"
              "{SHARD_X_OF_Y}`}],`supervisedKeys`:{`input`:`f`,`output`:`n`}}");
    seed_text("./d/features.json", "%s", features);
    seed_text("./d/n.labels.txt", "no\nyes\n");
    seed_examples("./d/t-train.tfrecord-00000-of-00001+r");
    seed_end();
}

static void sow_records(void) {
    static const char *const names[] = {"./d+r", "./d+rg", "./d+rz"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        seed_how(i == 1 ? SKIPS : MIXES);
        seed_examples(names[i]);
        seed_end();
        /* The same with its framing open to change. */
        coh_dataset *rows = coh_dataset_from_inputs(coh_ones(COH_FLOAT32, COH_SHAPE(3, 2)));
        coh_save_tfrecords("a", coh_encode_examples(rows), .compression = COH_COMPRESSION_NONE + i);
        seed_how(SKIPS);
        seed_file("./d", "a");
        seed_end();
    }
    seed_tfds("train[:50%]+all[-1:]",
              "{`pythonClassName`:`a.FeaturesDict`,`featuresDict`:{`features`:{"
              "`f`:{`pythonClassName`:`Tensor`,`tensor`:{`dtype`:`float32`,`shape`:{`dimensions`:"
              "[`2`]}}},`n`:{`pythonClassName`:`ClassLabel`,`classLabel`:{`numClasses`:`2`}},"
              "`p`:{`pythonClassName`:`Image`,`image`:{`shape`:{`dimensions`:[`1`,`1`,`1`]}}},"
              "`v`:{`pythonClassName`:`Sequence`,`sequence`:{`length`:`-1`,`feature`:"
              "{`pythonClassName`:`Scalar`,`tensor`:{`dtype`:`int64`}}}}}}}");
    seed_tfds(
        "train[0shard]",
        "{`type`:`FeaturesDict`,`content`:{`s`:{`type`:`Text`,`content`:{}},"
        "`raw`:{`type`:`Tensor`,`content`:{`dtype`:`uint8`,`shape`:[2,2],`encoding`:`bytes`}},"
        "`p`:{`type`:`Image`,`content`:{`shape`:[null,null,3]}}}}");
    seed_tfds(
        "train",
        "{`type`:`FeaturesDict`,`content`:{`a/b`:{`type`:`ClassLabel`,`content`:{}},"
        "`raw`:{`type`:`Tensor`,`content`:{`dtype`:`float16`,`shape`:[null],`encoding`:`bytes`}},"
        "`s`:{`type`:`Tensor`,`content`:{`dtype`:`int8`,`shape`:[null,null],`encoding`:`bytes`}},"
        "`z`:{`type`:`Tensor`,`content`:{`dtype`:`uint16`,`shape`:[2],`encoding`:`zlib`}}}}");
    /* A SequenceExample with the context n and two steps of v. */
    static const char sequence[] = "\x0a\x0c\x0a\x0a\x0a\x01n\x12\x05\x1a\x03\x0a\x01\x07"
                                   "\x12\x15\x0a\x13\x0a\x01v\x12\x0e\x0a\x05\x1a\x03\x0a\x01\x01"
                                   "\x0a\x05\x1a\x03\x0a\x01\x02" RECORD_BREAK;
    seed_part("./d+r", sequence, sizeof sequence - 1);
    seed_end();
}

const fuzzer records_fuzzer = {"records", run_records, sow_records};

/* features.json, a tree whose leaves are the features of each tf.Example. A node is either
 * {"pythonClassName", KIND: {...}} or, from older versions, {"type", "content": {...}}. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"

#include <cohort/ragged.h>

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MAX_LABEL_BYTES = 64 << 20, MAX_NAME = 512 };

typedef struct node {
    const char *kind; /* the Python class, such as "Image" */
    json_object *content;
} node;

static node node_of(json_object *json) {
    const char *kind = json_member_text(json, "pythonClassName");
    kind = kind ? kind : json_member_text(json, "type");
    node self = {!kind ? "" : strrchr(kind, '.') ? strrchr(kind, '.') + 1 : kind, NULL};
    if (json_object_is_type(json, json_type_object)) {
        json_object_object_foreach(json, key, value) {
            (void)key;
            if (json_object_is_type(value, json_type_object))
                self.content = value;
        }
    }
    return self;
}

static bool is(node self, const char *kind) {
    return strcmp(self.kind, kind) == 0;
}

typedef struct declared_type {
    const char *name;
    coh_dtype dtype;    /* that it is read as */
    number_type stored; /* in an encoded tensor */
} declared_type;

static declared_type type_named(const char *name) {
    static const declared_type types[] = {{"float16", COH_FLOAT32, {NUMBER_FLOAT, 2}},
                                          {"bfloat16", COH_FLOAT32, {NUMBER_BFLOAT, 2}},
                                          {"float32", COH_FLOAT32, {NUMBER_FLOAT, 4}},
                                          {"float64", COH_FLOAT32, {NUMBER_FLOAT, 8}},
                                          {"int8", COH_INT32, {NUMBER_SIGNED, 1}},
                                          {"uint8", COH_UINT8, {NUMBER_UNSIGNED, 1}},
                                          {"int16", COH_INT32, {NUMBER_SIGNED, 2}},
                                          {"uint16", COH_INT32, {NUMBER_UNSIGNED, 2}},
                                          {"int32", COH_INT32, {NUMBER_SIGNED, 4}},
                                          {"uint32", COH_INT64, {NUMBER_UNSIGNED, 4}},
                                          {"int64", COH_INT64, {NUMBER_SIGNED, 8}},
                                          {"uint64", COH_INT64, {NUMBER_UNSIGNED, 8}},
                                          {"bool", COH_BOOL, {NUMBER_BOOL, 1}},
                                          {"string", COH_STRING, {0}},
                                          {"object", COH_STRING, {0}},
                                          {"str", COH_STRING, {0}}};
    for (size_t i = 0; name && i < COUNT_OF(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return types[i];
    return (declared_type){0};
}

static int64_t extent_of(json_object *json) {
    const int64_t extent = json ? json_object_get_int64(json) : -1;
    return extent < 0 ? -1 : extent;
}

static bool append_extent(coh_shape *shape, int64_t extent) {
    if (shape->rank == COH_MAX_RANK)
        return false;
    shape->dims[shape->rank++] = extent;
    return true;
}

static bool append_shape(coh_shape *shape, json_object *content) {
    json_object *dims = json_member(content, "shape");
    dims = json_member(dims, "dimensions") ? json_member(dims, "dimensions") : dims;
    for (size_t i = 0; i < json_length(dims); i++)
        if (!append_extent(shape, extent_of(json_object_array_get_idx(dims, i))))
            return false;
    return true;
}

static int open_extents(const coh_shape *shape) {
    int open = 0;
    for (int i = 0; i < shape->rank; i++)
        open += shape->dims[i] < 0;
    return open;
}

/* A feature with one open extent is stored as one flat list. With more, it takes several. */
static void set_type(coh_tfds_feature *feature, coh_dtype dtype) {
    const int open = open_extents(&feature->shape);
    const coh_dtype item = dtype == COH_UINT8 || dtype == COH_BOOL ? COH_INT32 : dtype;
    feature->dtype = open > 1 ? COH_NO_DTYPE : open ? coh_ragged_dtype(item) : dtype;
    if (open)
        feature->shape = (coh_shape){0};
}

static coh_status split_names(tfds *self, coh_tfds_feature *feature, char *text, const char *path) {
    LIST(const char *) names = {0};
    coh_status status = COH_OK;
    char *rest = NULL;
    for (const char *line = strtok_r(text, "\r\n", &rest); line && status == COH_OK;
         line = strtok_r(NULL, "\r\n", &rest))
        status = LIST_PUSH(names, line);
    feature->class_names = tfds_own(self, names.items);
    if (status != COH_OK || (names.count && !feature->class_names))
        return COH_ERROR_MEMORY;
    if (feature->class_count && feature->class_count != (int64_t)names.count)
        return coh_fail(COH_ERROR_DATA, "%s: has %zu names for %" PRId64 " classes", path,
                        names.count, feature->class_count);
    feature->class_count = (int64_t)names.count;
    return COH_OK;
}

static coh_status read_class_names(tfds *self, coh_tfds_feature *feature, const char *stem) {
    char name[MAX_NAME + 16];
    snprintf(name, sizeof name, "%s.labels.txt", stem);
    const char *path = tfds_own(self, file_join(self->info.folder, name));
    if (!path)
        return COH_ERROR_MEMORY;
    file_facts facts;
    TRY(file_inspect(path, &facts));
    if (facts.type == FILE_MISSING)
        return COH_OK;
    size_t size = 0;
    char *text = tfds_own(self, file_read(path, MAX_LABEL_BYTES, &size));
    return text ? split_names(self, feature, text, path) : error_pending();
}

/* Where a node lies in the tree. */
typedef struct place {
    char name[MAX_NAME]; /* the keys that lead to it, joined with slashes */
    char stem[MAX_NAME]; /* of its files: joined with hyphens, with a dot for a key's own slash */
    coh_shape shape;     /* the lengths of the sequences around it */
} place;

/* A tensor with several open extents is two features: its extents, and its flat values. */
static coh_status split_tensor(tfds *self, coh_tfds_feature *values, int rank, bool is_alone) {
    const char *name = values->name;
    values->name = tfds_own(self, memory_format("%s/value", name));
    const char *other = values->name ? tfds_own(self, memory_format("%s/shape", name)) : NULL;
    coh_tfds_feature *extents = other ? tfds_add_feature(self, other) : NULL;
    if (!extents)
        return COH_ERROR_MEMORY;
    extents->dtype = is_alone ? COH_INT32 : COH_RAGGED_INT32;
    extents->shape = is_alone ? COH_SHAPE(rank) : (coh_shape){0};
    values->shape = COH_SHAPE(-1);
    return COH_OK;
}

static coh_status describe_tensor(tfds *self, coh_tfds_feature *feature, json_object *content) {
    const declared_type type = type_named(json_member_text(content, "dtype"));
    const char *encoding = json_member_text(content, "encoding");
    const bool is_zlib = encoding && strcasecmp(encoding, "zlib") == 0;
    const bool is_encoded = is_zlib || (encoding && strcasecmp(encoding, "bytes") == 0);
    const bool is_alone = !feature->shape.rank;
    coh_shape own = {0};
    if (!type.dtype ||
        (is_encoded ? !type.stored.size : encoding && strcasecmp(encoding, "none") != 0))
        return COH_OK;
    if (is_encoded)
        ((tfds_feature *)feature)->encoding = (feature_encoding){type.stored, is_zlib, false};
    if (!append_shape(&own, content) || !append_shape(&feature->shape, content))
        return COH_OK;
    if (is_encoded && open_extents(&own) > 1)
        TRY(split_tensor(self, feature, own.rank, is_alone));
    set_type(feature, type.dtype);
    return COH_OK;
}

static coh_status add_leaf(tfds *self, node leaf, const place *at) {
    const coh_shape shape = at->shape;
    coh_tfds_feature *feature = tfds_add_feature(self, at->name);
    if (!feature)
        return COH_ERROR_MEMORY;
    feature->shape = shape;
    const char *type = json_member_text(leaf.content, "dtype");
    if (is(leaf, "ClassLabel")) {
        json_object *count = json_member(leaf.content, "numClasses");
        const int64_t classes = extent_of(count ? count : json_member(leaf.content, "num_classes"));
        feature->class_count = classes < 0 ? 0 : classes;
        set_type(feature, COH_INT32);
        ((tfds_feature *)feature)->encoding.is_label = !shape.rank;
        return read_class_names(self, feature, at->stem);
    }
    if (is(leaf, "Image") || is(leaf, "LabeledImage")) {
        coh_shape own = {0};
        feature->is_image = !shape.rank && append_shape(&own, leaf.content) &&
                            (own.rank == 3 || !own.rank) && (!type || strcmp(type, "uint8") == 0);
        set_type(feature, feature->is_image ? COH_UINT8 : COH_STRING);
        if (feature->is_image)
            feature->shape = own.rank ? own : (coh_shape){3, {-1, -1, 3}};
    } else if (is(leaf, "Text")) {
        set_type(feature, COH_STRING);
    } else if (is(leaf, "BBoxFeature")) {
        if (append_extent(&feature->shape, 4))
            set_type(feature, COH_FLOAT32);
    } else if (is(leaf, "Tensor") || is(leaf, "Scalar") || is(leaf, "Audio")) {
        return describe_tensor(self, feature, leaf.content);
    }
    return COH_OK;
}

static coh_status add_node(tfds *self, node tree, place *at);

static coh_status add_child(tfds *self, node child, const place *parent, const char *key) {
    place at = *parent;
    size_t used = strlen(at.name);
    if (used + 1 + strlen(key) >= MAX_NAME)
        return coh_fail(COH_ERROR_DATA, "%s: a feature's name is too long", self->info.folder);
    if (used) {
        at.name[used] = '/';
        at.stem[used++] = '-';
    }
    for (; *key; key++, used++) {
        at.name[used] = *key;
        at.stem[used] = (char)(*key == '/' ? '.' : *key);
    }
    return add_node(self, child, &at);
}

static coh_status add_node(tfds *self, node tree, place *at) {
    if (is(tree, "FeaturesDict") && tree.content) {
        json_object *members = json_member(tree.content, "features");
        if (!json_object_is_type(members, json_type_object) || *node_of(members).kind)
            members = tree.content;
        json_object_object_foreach(members, key, value)
            TRY(add_child(self, node_of(value), at, key));
        return COH_OK;
    }
    if (is(tree, "Translation")) {
        json_object *languages = json_member(tree.content, "languages");
        for (size_t i = 0; i < json_length(languages); i++) {
            const char *language = json_text(json_object_array_get_idx(languages, i));
            TRY(add_child(self, (node){.kind = "Text"}, at, language ? language : ""));
        }
        return COH_OK;
    }
    if (is(tree, "Sequence") &&
        append_extent(&at->shape, extent_of(json_member(tree.content, "length"))))
        return add_node(self, node_of(json_member(tree.content, "feature")), at);
    return add_leaf(self, tree, at);
}

coh_status tfds_read_features(tfds *self) {
    json_object *json = tfds_read_json(self->info.folder, "features.json");
    const coh_status status = json ? add_node(self, node_of(json), &(place){0}) : error_pending();
    json_object_put(json);
    return status;
}

/* features.json, a tree whose leaves are the features of each tf.Example. A node is either
 * {"pythonClassName", KIND: {...}} or, from older versions, {"type", "content": {...}}. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"

#include <cohort/ragged.h>

#include <inttypes.h>
#include <string.h>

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

static coh_dtype dtype_named(const char *name) {
    static const struct {
        const char *name;
        coh_dtype dtype;
    } types[] = {{"float16", COH_FLOAT32}, {"bfloat16", COH_FLOAT32}, {"float32", COH_FLOAT32},
                 {"float64", COH_FLOAT32}, {"int8", COH_INT32},       {"int16", COH_INT32},
                 {"uint16", COH_INT32},    {"int32", COH_INT32},      {"uint32", COH_INT64},
                 {"int64", COH_INT64},     {"uint64", COH_INT64},     {"uint8", COH_UINT8},
                 {"bool", COH_BOOL},       {"string", COH_STRING},    {"object", COH_STRING},
                 {"str", COH_STRING}};
    for (size_t i = 0; name && i < COUNT_OF(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return types[i].dtype;
    return COH_NO_DTYPE;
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

/* A feature with one open extent is stored as one flat list. With more, it takes several. */
static void set_type(coh_tfds_feature *feature, coh_dtype dtype) {
    int open = 0;
    for (int i = 0; i < feature->shape.rank; i++)
        open += feature->shape.dims[i] < 0;
    feature->dtype = open > 1 ? COH_NO_DTYPE : open ? coh_ragged_dtype(dtype) : dtype;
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

static coh_status read_class_names(tfds *self, coh_tfds_feature *feature) {
    char name[MAX_NAME + 16];
    snprintf(name, sizeof name, "%s.labels.txt", feature->name);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '-';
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

static void describe_tensor(coh_tfds_feature *feature, json_object *content) {
    const char *type = json_member_text(content, "dtype");
    const char *encoding = json_member_text(content, "encoding");
    const int outer_rank = feature->shape.rank;
    if (!type || !append_shape(&feature->shape, content))
        return;
    set_type(feature, dtype_named(type));
    if (!encoding || strcmp(encoding, "none") == 0)
        return;
    /* Raw bytes can be taken as they are only in a type of our own, and at a known size. */
    const bool is_ours =
        feature->dtype != COH_NO_DTYPE && strcmp(type, coh_dtype_name(feature->dtype)) == 0;
    if (strcmp(encoding, "bytes") != 0 || !is_ours || outer_rank)
        feature->dtype = COH_NO_DTYPE;
}

/* `shape` has the lengths of the sequences that the feature lies in. */
static coh_status add_leaf(tfds *self, node leaf, const char *name, coh_shape shape) {
    coh_tfds_feature *feature = tfds_add_feature(self, name);
    if (!feature)
        return COH_ERROR_MEMORY;
    feature->shape = shape;
    const char *type = json_member_text(leaf.content, "dtype");
    if (is(leaf, "ClassLabel")) {
        json_object *count = json_member(leaf.content, "numClasses");
        const int64_t classes = extent_of(count ? count : json_member(leaf.content, "num_classes"));
        feature->class_count = classes < 0 ? 0 : classes;
        set_type(feature, COH_INT32);
        return read_class_names(self, feature);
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
        describe_tensor(feature, leaf.content);
    }
    return COH_OK;
}

static coh_status add_node(tfds *self, node tree, const char *name, coh_shape shape);

static coh_status add_child(tfds *self, node child, const char *parent, const char *key,
                            coh_shape shape) {
    char name[MAX_NAME];
    if (snprintf(name, sizeof name, "%s%s%s", parent, *parent ? "/" : "", key) >= MAX_NAME)
        return coh_fail(COH_ERROR_DATA, "%s: a feature's name is too long", self->info.folder);
    return add_node(self, child, name, shape);
}

static coh_status add_node(tfds *self, node tree, const char *name, coh_shape shape) {
    if (is(tree, "FeaturesDict") && tree.content) {
        json_object *members = json_member(tree.content, "features");
        if (!json_object_is_type(members, json_type_object) || *node_of(members).kind)
            members = tree.content;
        json_object_object_foreach(members, key, value)
            TRY(add_child(self, node_of(value), name, key, shape));
        return COH_OK;
    }
    if (is(tree, "Translation")) {
        json_object *languages = json_member(tree.content, "languages");
        for (size_t i = 0; i < json_length(languages); i++) {
            const char *language = json_text(json_object_array_get_idx(languages, i));
            TRY(add_child(self, (node){.kind = "Text"}, name, language ? language : "", shape));
        }
        return COH_OK;
    }
    if (is(tree, "Sequence") &&
        append_extent(&shape, extent_of(json_member(tree.content, "length"))))
        return add_node(self, node_of(json_member(tree.content, "feature")), name, shape);
    return add_leaf(self, tree, name, shape);
}

coh_status tfds_read_features(tfds *self) {
    json_object *json = tfds_read_json(self->info.folder, "features.json");
    const coh_status status =
        json ? add_node(self, node_of(json), "", (coh_shape){0}) : error_pending();
    json_object_put(json);
    return status;
}

/* Stands in for libedgetpu. It takes over the graph's first node, and answers with all of the
 * probability on class 7. STAND_IN may be "unplugged", "crash" or "idle" (takes over nothing).
 * The structs are the leading fields of those in TensorFlow Lite's common.h, on 64-bit systems. */
typedef struct { int size, data[]; } IntArray;
typedef struct {
    int type;
    unsigned char *data;
    void *dims, *params, *allocation_type;
    unsigned long bytes;
    void *rest[8];
} Tensor;
typedef struct { IntArray *inputs, *outputs; } Node;
typedef struct Context Context;
typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int builtin_code;
    const char *name;
    int version;
    void *rest[8];
} Registration;
struct Context {
    void *tensors_size, *get_execution_plan;
    Tensor *tensors;
    void *impl, *resize_tensor, *report_error, *add_tensors, *get_node;
    int (*replace_nodes)(Context *, Registration, const IntArray *, void *delegate);
};
typedef struct {
    void *data;
    int (*prepare)(Context *, void *delegate);
    void *copy_from, *copy_to, *free_buffer;
    long flags;
    void *rest[8];
} Delegate;

char *getenv(const char *);
int raise(int);

static char mode(void) {
    const char *value = getenv("STAND_IN");
    return value ? value[0] : 0;
}

static int invoke(Context *context, Node *node) {
    Tensor *output = &context->tensors[node->outputs->data[0]];
    for (unsigned long i = 0; i < output->bytes; i++) output->data[i] = i == 7 ? 255 : 0;
    return 0;
}

static int prepare(Context *context, void *delegate) {
    static const int first_node[] = {1, 0};
    static const Registration kernel = {.invoke = invoke, .name = "stand-in", .version = 1};
    if (mode() == 'i') return 0;
    return context->replace_nodes(context, kernel, (const IntArray *)first_node, delegate);
}

void *tflite_plugin_create_delegate(void) {
    /* Without flag 1, dynamic tensors, the runtime prepares the graph before it is taken over. */
    static Delegate delegate = {.prepare = prepare, .flags = 1};
    if (mode() == 'c') raise(11);
    return mode() == 'u' ? 0 : &delegate;
}

void tflite_plugin_destroy_delegate(void) {}

const char *edgetpu_version(void) { return "RuntimeVersion(14)"; }

/* A float32 softmax kernel that serves perfpar's softmax contract. */
#include <float.h>
#include <math.h>

#include "perfpar.h"

/* Turns scores into probabilities in place, and returns their entropy. */
static float normalize_row(float *row, int size) {
    float largest = -INFINITY;
    for (int i = 0; i < size; i++) largest = fmaxf(largest, row[i]);
    double total = 0, weighted = 0;
    for (int i = 0; i < size; i++) {
        float shifted = row[i] - largest;
        row[i] = expf(shifted);
        total += row[i];
        if (row[i] > 0) weighted += row[i] * shifted;
    }
    for (int i = 0; i < size; i++) row[i] /= total;
    return log(total) - weighted / total;
}

static void serve_softmax(const Part *in) {
    const int32_t *sizes = in[0].data, *end_ids = in[4].data;
    const int32_t *beam_widths = in[6].data, *batch_slots = in[7].data;
    const int batch = sizes[0], beams = sizes[1], padded = sizes[2], vocab = sizes[3];
    const int slots = sizes[4], normalize = sizes[5];
    const float *bias = in[2].size ? in[2].data : NULL;
    const float *temperature = in[3].size ? in[3].data : NULL;
    const uint8_t *finished = in[5].data;
    float *logits = in[1].data, *entropy = calloc(slots * beams, sizeof(float));

    double start = now();
    for (int i = 0; i < batch; i++) {
        int slot = batch_slots[i];
        for (int beam = 0; beam < beam_widths[slot]; beam++) {
            float *row = logits + ((size_t)i * beams + beam) * padded;
            int live = finished[slot * beams + beam] ? 0 : vocab;
            for (int j = 0; j < live; j++) {
                if (temperature) row[j] /= temperature[slot];
                if (bias) row[j] += bias[j];
            }
            for (int j = live; j < padded; j++) row[j] = normalize ? 0 : -INFINITY;
            if (!live) row[end_ids[slot]] = normalize ? 1 : FLT_MAX;
            else if (normalize) entropy[slot * beams + beam] = normalize_row(row, vocab);
        }
    }
    Part out[] = {in[1], {normalize ? slots * beams * sizeof(float) : 0, entropy}};
    reply(DONE, now() - start, 2, out);
    free(entropy);
}

int main(void) {
    for (Request request = {0};;) {
        next_request(&request);
        if (request.operation == SOFTMAX) serve_softmax(request.parts);
        else if (request.operation != LOAD) reply_text(FAILED, "only softmax is served");
        else if (strcmp(request.parts[2].data, "float32")) reply_text(REFUSED, "float32 only");
        else reply_text(DONE, "cpu");
    }
}

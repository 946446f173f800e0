/* status.c: the routes that describe the server: its health, and /v1/models. */
#include "server/api/routes.h"

#include <string.h>

void api_get_health(struct buf *out, const struct api_model *model) {
    int n_running, n_waiting;
    pawl_engine_count(model->engine, &n_running, &n_waiting);
    buf_printf(out, "{\"status\":\"ok\",\"running\":%d,\"waiting\":%d}", n_running, n_waiting);
}

void api_get_liveness(struct buf *out, const struct api_model *model) {
    (void)model;
    buf_add_string(out, "{\"status\":\"ok\"}");
}

/* Any name stands for the served model, here as in a request. */
void api_get_model(struct buf *out, const struct api_model *model) {
    buf_add_string(out, "{\"id\":");
    json_write_string(out, model->name, strlen(model->name));
    buf_printf(out,
               ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"pawl\",\"max_model_len\":%d}",
               (long long)model->loaded_at, pawl_engine_info(model->engine)->context);
}

void api_get_models(struct buf *out, const struct api_model *model) {
    buf_add_string(out, "{\"object\":\"list\",\"data\":[");
    api_get_model(out, model);
    buf_add_string(out, "]}");
}

/* rabbitmq-c as a contender: WORK SIZE HAS_PROPERTIES COUNT URL, as in job.rs. */
#include <amqp.h>
#include <amqp_tcp_socket.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WINDOW 1000
#define CHECK(ok) do { if (!(ok)) { fprintf(stderr, "rabbitmq-c: %s\n", #ok); exit(1); } } while (0)
#define TEXT amqp_cstring_bytes
#define QUEUE TEXT("amqp-sansio.bench")

static long long nanos(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long peak_kib(void) {
  char line[256];
  long peak = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
  return peak;
}

static size_t consume(amqp_connection_state_t connection, long count, int acks) {
  size_t read = 0;
  CHECK(amqp_basic_consume(connection, 1, QUEUE, amqp_empty_bytes, 0, !acks, 0, amqp_empty_table));
  while (count--) {
    amqp_envelope_t envelope;
    amqp_maybe_release_buffers(connection);
    CHECK(amqp_consume_message(connection, &envelope, NULL, 0).reply_type == AMQP_RESPONSE_NORMAL);
    read += envelope.message.body.len;
    amqp_basic_properties_t *properties = &envelope.message.properties;
    for (int i = 0; properties->_flags & AMQP_BASIC_HEADERS_FLAG && i < properties->headers.num_entries; i++) {
      amqp_table_entry_t *entry = &properties->headers.entries[i];
      if (entry->key.len == 5 && !memcmp(entry->key.bytes, "trace", 5)) read += entry->value.value.bytes.len;
    }
    if (acks) CHECK(!amqp_basic_ack(connection, 1, envelope.delivery_tag, 0));
    amqp_destroy_envelope(&envelope);
  }
  return read;
}

static void publish(amqp_connection_state_t connection, long count, size_t size, int has_properties, long window) {
  amqp_table_entry_t headers[] = {
      {TEXT("attempt"), {AMQP_FIELD_KIND_I32, {.i32 = 1}}},
      {TEXT("tenant"), {AMQP_FIELD_KIND_UTF8, {.bytes = TEXT("acme")}}},
      {TEXT("trace"), {AMQP_FIELD_KIND_UTF8, {.bytes = TEXT("4bf92f3577b34da6a3ce929d0e0e4736")}}},
  };
  amqp_basic_properties_t properties = {
      ._flags = AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG |
                AMQP_BASIC_MESSAGE_ID_FLAG,
      .content_type = TEXT("application/json"),
      .headers = {3, headers},
      .delivery_mode = 1,
      .message_id = TEXT("6f1c2a9e-3b7d-4c58-9a10-5e8f7d2b4c61"),
  };
  amqp_bytes_t body = {size, memset(malloc(size + 1), 'x', size)};
  for (long sent = 1, confirmed = 0; sent <= count; sent++) {
    CHECK(!amqp_basic_publish(connection, 1, amqp_empty_bytes, QUEUE, 0, 0, has_properties ? &properties : NULL, body));
    while (window && sent - confirmed >= (sent == count ? 1 : window)) {
      amqp_frame_t frame;
      amqp_maybe_release_buffers(connection);
      CHECK(!amqp_simple_wait_frame(connection, &frame) && frame.payload.method.id == AMQP_BASIC_ACK_METHOD);
      long tag = ((amqp_basic_ack_t *)frame.payload.method.decoded)->delivery_tag;
      if (tag > confirmed) confirmed = tag;
    }
  }
}

int main(int argc, char **argv) {
  CHECK(argc == 6);
  const char *work = argv[1];
  long count = atol(argv[4]), window = !strcmp(work, "confirmed") ? WINDOW : !strcmp(work, "round-trip");
  struct amqp_connection_info to;
  CHECK(!amqp_parse_url(argv[5], &to));
  amqp_connection_state_t connection = amqp_new_connection();
  CHECK(!amqp_socket_open(amqp_tcp_socket_new(connection), to.host, to.port));
  CHECK(amqp_login(connection, to.vhost, 0, 131072, 0, AMQP_SASL_METHOD_PLAIN, to.user, to.password).reply_type ==
        AMQP_RESPONSE_NORMAL);
  CHECK(amqp_channel_open(connection, 1) && amqp_basic_qos(connection, 1, 0, WINDOW, 0));
  if (window) CHECK(amqp_confirm_select(connection, 1));

  long long wall = nanos(CLOCK_MONOTONIC), cpu = nanos(CLOCK_PROCESS_CPUTIME_ID);
  size_t read = 0;
  if (!strcmp(work, "consume") || !strcmp(work, "ack")) read = consume(connection, count, !strcmp(work, "ack"));
  else publish(connection, count, atol(argv[2]), !strcmp(argv[3], "true"), window);
  CHECK(amqp_basic_qos(connection, 1, 0, 1, 0));
  printf("%lld %lld %ld %zu\n", nanos(CLOCK_MONOTONIC) - wall, nanos(CLOCK_PROCESS_CPUTIME_ID) - cpu, peak_kib(), read);
  amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
}

#!/usr/bin/env bash
set -euo pipefail
url=--url=$1 name=interop-amqp-tools
large=$(printf '0123456789%.0s' $(seq 30000))
fail() { echo "expected $*" >&2; exit 1; }

amqp-delete-queue "$url" --queue $name >/dev/null
[[ $(amqp-declare-queue "$url" --durable --queue $name) == "$name" ]] || fail "the queue's name"

for body in hello "$large"; do
  printf %s "$body" | amqp-publish "$url" --routing-key $name --header "n: 7"
  [[ $(amqp-consume "$url" --queue $name --count 1 --prefetch-count 1 cat) == "$body" ]] || fail "the body"
done

refusal=$(amqp-get "$url" --queue interop-missing 2>&1) && fail "a refusal"
[[ $refusal == *"channel error 404"* ]] || fail "404, not: $refusal"

[[ $(amqp-delete-queue "$url" --queue $name) == 0 ]] || fail "an empty queue"

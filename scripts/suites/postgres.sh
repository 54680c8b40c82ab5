#!/usr/bin/env bash
# Every story again on PostgreSQL, then those about several servers and a database that fails.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian postgresql openssl
folder=$(mktemp -d)
trap 'scripts/postgres crash "$folder"; rm -rf "$folder"' EXIT
# A debug build is slow at SCRAM and TLS. The tests that make their own PostgreSQL use both.
server=$(POSTGRES_AUTH=md5 scripts/postgres create "$folder" fsync=off ssl=off)

LOOPGATE_TEST_POSTGRES=$server cargo test --test stories -- --skip faults::crashes --test-threads 4
cargo test --test external postgres::
# Three servers, with kills, freezes and restarts of the database.
LOOPGATE_CRASH_DATABASE_URL=$server/postgres LOOPGATE_CRASH_POSTGRES=$folder LOOPGATE_CRASH_KILLS=${LOOPGATE_CRASH_KILLS:-8} \
  cargo test --test stories faults::crashes -- --nocapture

#!/bin/sh
# Stands for a project's tests: a server and a client, which share the device of one `rockfall exec`.
set -eu

rping -s -V &
timeout 60 sh -c 'until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done'
rping -c -V -v -C 10 -a 127.0.0.1
wait $!

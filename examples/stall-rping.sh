#!/bin/sh
# Stalls a running rping, sees it stop, clears the fault, and sees it go on. Nothing here sleeps:
# a change is in force when `ctl` returns, and `ctl wait` blocks until the traffic has met it.
#
# It controls the one rockfall that is running; arguments, such as --socket PATH, go to `ctl`.
# To try it with no RDMA device:
#
#   rockfall serve --service rping --link udp --ip 127.0.0.1/8 --socket serve.sock &
#   rockfall ctl --socket serve.sock wait ready
#   rockfall connect rping 127.0.0.1 --count 100000000 --link udp --ip 127.0.0.2/8 &
#   ./stall-rping.sh --socket serve.sock
set -eu

pings() {
    rockfall ctl "$@" stats | sed -n 's/^rping.* pings=\([0-9]*\).*/\1/p'
}

# Returns once 20 more SENDs have come from the client. The rule does them no harm.
see_traffic() {
    rockfall ctl "$@" add delay rc.send dir=in by=1us name=traffic >/dev/null
    rockfall ctl "$@" wait traffic --hits 20
    rockfall ctl "$@" remove traffic
}

rockfall ctl "$@" wait ready
see_traffic "$@"
echo "running at $(pings "$@") pings"

# rping retries for ever on "receiver not ready", so this stall can last as long as we like.
rockfall ctl "$@" add rnr rc.send timer=10ms name=stall >/dev/null
rockfall ctl "$@" wait stall --hits 2
stopped=$(pings "$@")
rockfall ctl "$@" wait stall --hits 50
test "$(pings "$@")" -eq "$stopped"
echo "stalled at $stopped pings, through 50 retries"

rockfall ctl "$@" clear
see_traffic "$@"
resumed=$(pings "$@")
test "$resumed" -gt "$stopped"
echo "going on at $resumed pings"

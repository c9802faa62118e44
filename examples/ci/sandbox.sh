#!/bin/sh
# Runs a command as a strict container would: with no capabilities, network or device nodes, and with
# read-only files outside /tmp and the current folder.
exec bwrap --unshare-all --unshare-user --uid 1000 --gid 1000 --cap-drop ALL --die-with-parent \
    --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind "$PWD" "$PWD" \
    --unsetenv XDG_RUNTIME_DIR --unsetenv TMPDIR -- "$@"

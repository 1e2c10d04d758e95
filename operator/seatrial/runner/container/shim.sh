# Process 1 of every task container, run by a static busybox. It starts what the runner asks for.
# shim.py is the other end. $0 is the control volume, which is read-only here, and standard error is the liveness FIFO.
#
# Variables have a prefix, since assigning to one of the image's would change it for every command.
seatrial_calls=$0/calls
seatrial_next=1

# Reports why a command cannot start, with the exit code that a shell would give.
seatrial_refuse() {
    echo "refused $*" >&5
    exit "$1"
}

# Busybox prefers its own applets to the image's programs, so the program is always run by its full path.
seatrial_find() {
    case $1 in */*)
        seatrial_program=$1
        [ -e "$1" ] || return 127
        [ -f "$1" ] && [ -x "$1" ] && return
        return 126
    esac
    seatrial_rest=${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}:
    while [ "$seatrial_rest" ]; do
        seatrial_program=${seatrial_rest%%:*}
        seatrial_program=${seatrial_program:-.}/$1
        [ -f "$seatrial_program" ] && [ -x "$seatrial_program" ] && return
        seatrial_rest=${seatrial_rest#*:}
    done
    return 127
}

# The call defines seatrial_command, which ends in exec, and opens descriptors 5 (status) and 6 to 8 (its streams).
seatrial_supervise() {
    trap : HUP INT TERM
    while :; do
        (
            read -r seatrial_pid seatrial_rest </proc/self/stat
            seatrial_command <&6 >&7 2>&8 6<&- 7>&- 8>&-
        )
        seatrial_code=$?
        case $1:$seatrial_code in always:* | on-failure:[1-9]*) ;; *) break ;; esac
        exec 5>/dev/null
        sleep 1
    done
    exec 6<&- 7>&- 8>&-
    echo "exit $seatrial_code" >&5
}

trap 'exit 143' TERM
# This wakes `read`, and the shell then collects the container's orphans.
trap : CHLD
unset SHLVL
exec 3<"$0/wakeup" </dev/null >/dev/null
echo >&2
# A second sign of life, so that holding up this process does not pass for a frozen container. Nothing writes to `idle`.
: <(exec 3<"$0/idle"; while read -r -t 5 seatrial_rest <&3; echo >&2; do :; done)

# `read` fails alike on a signal and when the runner has gone. Only then does writing to the runner fail too.
while read -r -t 5 seatrial_rest <&3 || echo >&2; do
    while [ -e "$seatrial_calls/$seatrial_next" ]; do
        # Unlike `&`, this does not leave SIGINT and SIGQUIT ignored, which some tasks' tests would notice.
        : <(exec 3<&- >/dev/null; . "$seatrial_calls/$seatrial_next")
        seatrial_next=$((seatrial_next + 1))
    done
done

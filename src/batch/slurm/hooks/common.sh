# Sourced by the hooks. Slurm starts them without PATH and HOME.
PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
CUWARDEN_STATE_DIR=${CUWARDEN_STATE_DIR:-/var/lib/cuwarden}
export PATH CUWARDEN_STATE_DIR
job_devices=$CUDA_VISIBLE_DEVICES
unset CUDA_VISIBLE_DEVICES
hook_directory=$(dirname "$(readlink -f "$0")")
set -a
[ ! -r /etc/cuwarden/slurm.env ] || . /etc/cuwarden/slurm.env
set +a

# Slurm kills a health check after 60 s.
run_cuwarden() {
  timeout 25 "$hook_directory/../../../bin/cuwarden" "$@" 2>&1
}

# Runs `cuwarden ARGUMENTS...`. If that finds a faulty GPU, drains this node, with the finding as the reason, and exits
# the hook. An unknown verdict drains nothing. Logs the message and returns 1 if cuwarden rejects the arguments.
drain_if_faulty() {
  report=$(run_cuwarden "$@")
  case $? in
    1) ;;
    2)
      logger --stderr --tag cuwarden -- "$*: $report"
      return 1
      ;;
    *) return 0 ;;
  esac
  reason=$(printf '%s\n' "$report" | grep -A1 -m1 -E ': (fail|faulty)' | tr -d '"' | sed '1s/$/:/' | xargs -d '\n' | tr -s ' ' | cut -c 1-200)
  # A failed Epilog drains the node too, but with Slurm's generic reason, so that is only the fallback.
  scontrol update NodeName="${SLURMD_NODENAME:-$(hostname -s)}" State=DRAIN Reason="cuwarden: $reason" || exit 1
  exit 0
}

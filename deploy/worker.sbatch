#!/usr/bin/env bash
#SBATCH --job-name=redloop-worker
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=24G
#SBATCH --time=24:00:00
# Export the three settings below, activate redloop's environment, and run: sbatch deploy/worker.sbatch
set -euo pipefail
: "${REDLOOP_DATABASE_URL:?}" "${REDLOOP_BROKER_URL:?}" "${REDLOOP_BLOB_URL:?}"
export REDLOOP_WORKER_DEVICE="${REDLOOP_WORKER_DEVICE:-cuda}"

# Keep IDLE above the target's cooldown, or the worker leaves between two rounds.
exec redloop worker --exit-when-idle "${IDLE:-20m}"

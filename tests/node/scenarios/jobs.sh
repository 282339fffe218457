# shellcheck shell=bash
# The Job and CronJob examples get TPUs, outlast a preemption, and give them back.
set -euo pipefail
source tests/node/lib.sh

# pods JOB FILTER: the Job's Pods, oldest first, through jq.
pods() { query ".items | sort_by(.metadata.creationTimestamp) | $2" pods --selector "job-name=$1"; }

# expect_output JOB: its newest Pod must have printed the TPU that its set has now.
expect_output() {
  local tpu
  tpu=$(query '.items[0].status.nodes[0] | "\(.name) at \(.internalIps | join(","))"' qr --selector "tpuq.dev/set=$1")
  eventually "the driver's output" "driving $tpu" kubectl logs "$(pods "$1" '.[-1].metadata.name')"
}

# expect_given_back JOB
expect_given_back() {
  kubectl wait --for condition=Complete "job/$1" --timeout 2m >/dev/null
  eventually "requests after the Job" 0 emulator requests length
  eventually "objects after the Job" 0 query '.items | length' queuedresources,queuedresourcesets
}

begin "$1"
helm_tpuq install charts/tpuq --set jobs.enabled=true
# The driver exits with 0 on SIGTERM, which must not complete the Job.
sed 's/exit 143/exit 0/' examples/jobs/job.yaml | kubectl apply -f - >/dev/null
eventually "the Job's Pods" '["Running"]' pods train 'map(.status.phase)'
expect_output train
passed "the Job's Pod starts with its TPU's addresses"

first=$(pods train '.[0].metadata.name')
kubectl create --raw "$EMULATOR/projects/demo-project/locations/us-east5-b/queuedResources/$(emulator requests '.[0].id'):preempt" \
  -f - <<<"{}" >/dev/null
eventually "the Pods after a preemption" '["Running"]' pods train "map(select(.metadata.name != \"$first\").status.phase)"
expect_output train
eventually "the evicted Pod" '["Failed",0]' query '.status | [.phase, .containerStatuses[0].state.terminated.exitCode]' "pod/$first"
expect "the seconds from the eviction to the driver's exit are under 8" true query \
  '(.status.containerStatuses[0].state.terminated.finishedAt | fromdate) - (.metadata.annotations["tpuq.dev/evicted-at"] | fromdate) < 8' "pod/$first"
expect_given_back train
expect "the retries spent" null query .status.failed job/train
expect "the creates" 2 emulator changes 'map(select(.call == "queuedResources.create")) | length'
passed "a preemption spends no retry and is no success, and the TPU goes with the Job"

# The CronJob controller makes up for the last run that it has missed, so this needs no wait for a full minute.
kubectl apply -f examples/jobs/cronjob.yaml >/dev/null
kubectl patch cronjob nightly --subresource status --type merge --patch '{"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}' >/dev/null
kubectl patch cronjob nightly --type merge --patch '{"spec": {"timeZone": "Etc/UTC"}}' >/dev/null
eventually "the CronJob's Jobs" 1 query '.status.active | length' cronjob/nightly
job=$(query '.status.active[0].name' cronjob/nightly)
eventually "the Job's Pods" '["Running"]' pods "$job" 'map(.status.phase)'
expect_output "$job"
expect_given_back "$job"
passed "a CronJob's Job has a TPU for as long as it runs"

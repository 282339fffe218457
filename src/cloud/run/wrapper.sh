#!/usr/bin/env bash
# tpuq's start-up script: runs the script in the node's metadata, and reports on it in the guest attribute
# tpuq/report. Google starts it as root on every worker, at every boot. It needs only bash, coreutils and curl.
#
# It traps no signal, so a shutdown ends it before it has recorded anything, and the next boot starts again.

set -u
# Lengths and patterns count bytes. Not exported, so the script keeps the VM's locale.
LC_ALL=C

readonly METADATA=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance
readonly STATE=${TPUQ_RUN_DIR:-/var/lib/tpuq}
readonly REPORT_SECONDS=${TPUQ_REPORT_SECONDS:-60}
readonly OUTPUT=$STATE/output.log EARLIER_OUTPUT=$STATE/output.log.1 RESULT=$STATE/result
readonly TAIL_BYTES=2048
# The most output that is masked at once, for a report or for a second of the start-up log.
readonly PIECE_BYTES=16384
# Output beyond the limit is dropped, except for its end.
readonly OUTPUT_LIMIT=$((64 << 20)) OUTPUT_KEPT=$((8 << 20))
# A shorter piece of a secret cannot be told from ordinary text.
readonly FRAGMENT_BYTES=4
# The longest secret that is also looked for in its escaped forms.
readonly LONGEST_ESCAPED=1024

# The script's variables, as NAME=VALUE. They are never set in this shell.
variables=()
# The texts to mask.
secrets=()
last_report_time=0

# Writes to the start-up log, from a subshell that a closed pipe may kill.
log() {
  (echo "tpuq: $*" >&3)
}

metadata() {
  curl --disable --silent --noproxy '*' --max-time 10 --header 'Metadata-Flavor: Google' "$@"
}

# download NAME [FILE]: saves an instance attribute in $STATE, by default under its own name. Fails only if there
# is no such attribute.
download() {
  local status file=$STATE/${2:-$1}
  while true; do
    status=$(metadata --output "$file" --write-out '%{http_code}' "$METADATA/attributes/$1") || status=none
    case $status in
      200) return 0 ;;
      404) : >"$file" && return 1 ;;
    esac
    log "cannot read the attribute $1 (HTTP status: $status); trying again"
    sleep 2
  done
}

require() {
  download "$1" || { log "the attribute $1 is missing, so nothing is run" && exit 1; }
}

# Reads the script's variables, and notes the values that come from Secrets.
load_variables() {
  local entry name value secret_names secret_keys key
  download tpuq-run-env
  download tpuq-run-secrets
  secret_names=" $(<"$STATE/tpuq-run-secrets") "
  while read -r entry || [[ -n $entry ]]; do
    [[ $entry == *=* ]] || continue
    name=${entry%%=*}
    # The dot protects trailing newlines from the command substitution.
    value=$(printf %s "${entry#*=}" | base64 --decode && printf .)
    value=${value%.}
    variables+=("$name=$value")
    if [[ $secret_names == *" $name "* ]]; then
      add_secret "$value"
    fi
  done <"$STATE/tpuq-run-env"
  # The script can read and print the values that the node's own metadata has from Secrets, too.
  download tpuq-run-secret-keys
  read -r -a secret_keys <"$STATE/tpuq-run-secret-keys"
  for key in "${secret_keys[@]}"; do
    download "$key" secret && add_secret "$(<"$STATE/secret")"
  done
  rm -f "$STATE/tpuq-run-env" "$STATE/secret"
}

# Programs trim what they print, and indent or prefix its lines, so each longer line is masked by itself too. So is
# each longer piece between quotes: `set -x` rewrites those, and a script may print one string of a JSON key.
add_secret() {
  local trimmed line
  read -r -d '' trimmed < <(printf %s "$1")
  [[ -n $trimmed ]] || return 0
  secrets+=("$trimmed")
  add_escaped_secret "$trimmed"
  while IFS=$' \t\r' read -r line; do
    if [[ $line != "$trimmed" ]] && ((${#line} >= 2 * FRAGMENT_BYTES)); then
      secrets+=("$line")
    fi
  done < <(printf '%s\n' "$trimmed" "${trimmed//[\'\"]/$'\n'}" | sort -u)
}

# Adds a password or token as a JSON string and a URL have it. A longer value is recognized by its lines and pieces.
add_escaped_secret() {
  local backslash=\\ json url='' at character
  ((${#1} <= LONGEST_ESCAPED)) || return 0
  json=${1//"$backslash"/"$backslash$backslash"}
  json=${json//\"/"$backslash"\"}
  for ((at = 0; at < ${#1}; at++)); do
    character=${1:at:1}
    [[ $character == [A-Za-z0-9._~-] ]] || printf -v character %%%02X "'$character"
    url+=$character
  done
  [[ $json == "$1" ]] || secrets+=("$json")
  [[ $url == "$1" ]] || secrets+=("$url")
}

# Masks secrets in a piece of output, which may begin or end in the middle of one. Drops NULs, as bash must. All are
# found before any is masked, since the mask of one would keep another that overlaps it from being recognized.
mask() {
  # For each offset at which secrets start, the offset at which the longest ends.
  local text secret ends=() start shown_from=0 is_first=true
  text=$(tr -d '\0' && printf .)
  text=${text%.}
  for secret in "${secrets[@]}"; do
    find_whole "$secret"
    if ((${#text} >= FRAGMENT_BYTES)) && [[ $secret == *"$text"* ]]; then
      mark 0 ${#text}
    elif ((${#secret} > FRAGMENT_BYTES)); then
      find_at_start "$secret"
      find_at_end "$secret"
    fi
  done
  for start in "${!ends[@]}"; do
    if $is_first || ((start > shown_from)); then
      printf '%s***' "${text:shown_from:start-shown_from}"
    fi
    is_first=false
    shown_from=$((ends[start] > shown_from ? ends[start] : shown_from))
  done
  printf %s "${text:shown_from}"
}

# mark START END: notes a secret in the caller's $ends.
mark() {
  if (($2 > ${ends[$1]:-0})); then
    ends[$1]=$2
  fi
}

# Marks each place where the caller's $text has this secret, even places that overlap.
find_whole() {
  local rest=$text before start
  while [[ $rest == *"$1"* ]]; do
    before=${rest%%"$1"*}
    start=$((${#text} - ${#rest} + ${#before}))
    mark "$start" $((start + ${#1}))
    rest=${text:start+1}
  done
}

# If the caller's $text begins with the end of this secret, marks that.
find_at_start() {
  local ending=${1: -FRAGMENT_BYTES} candidate=${text:0:${#1}}
  while [[ $candidate == *"$ending"* ]]; do
    candidate=${candidate%"$ending"*}$ending
    if [[ $1 == *"$candidate" ]]; then
      mark 0 ${#candidate}
      return
    fi
    candidate=${candidate%?}
  done
}

# If the caller's $text ends with the beginning of this secret, marks that.
find_at_end() {
  local beginning=${1:0:FRAGMENT_BYTES} candidate=$text
  if ((${#text} > ${#1})); then
    candidate=${text: -${#1}}
  fi
  while [[ $candidate == *"$beginning"* ]]; do
    candidate=$beginning${candidate#*"$beginning"}
    if [[ $1 == "$candidate"* ]]; then
      mark $((${#text} - ${#candidate})) ${#text}
      return
    fi
    candidate=${candidate:1}
  done
}

masked_end_of() {
  tail -c "$PIECE_BYTES" "$1" | head -c "$PIECE_BYTES" | mask
}

encoded_tail() {
  local newest
  # Read first, so that a truncation in between repeats output and loses none.
  newest=$(masked_end_of "$OUTPUT" && printf .)
  { masked_end_of "$EARLIER_OUTPUT" && printf %s "${newest%.}"; } | tail -c "$TAIL_BYTES" | base64 --wrap 0
}

output_size() {
  stat --format %s "$OUTPUT" 2>/dev/null || echo 0
}

# Never ends, since a daemon that the script leaves behind still writes to the file. What is written in the
# instant between the copy and the truncation is lost.
bound_output() {
  while sleep 0.5; do
    if (($(output_size) > OUTPUT_LIMIT)); then
      tail -c "$OUTPUT_KEPT" "$OUTPUT" | head -c "$OUTPUT_KEPT" >"$EARLIER_OUTPUT"
      truncate --size 0 "$OUTPUT"
    fi
  done
}

# Copies new output to stdout for as long as the wrapper lives, and skips what it cannot keep up with. Lines are
# folded, since Google's runner closes its pipe after 64 kB without a newline.
copy_output() {
  local offset=0 size piece
  while kill -0 $$ 2>/dev/null && sleep 1; do
    size=$(output_size)
    if ((size < offset)); then
      offset=0
    fi
    if ((size - offset > PIECE_BYTES)); then
      echo "tpuq: some output is left out here; see $OUTPUT"
      offset=$((size - PIECE_BYTES))
    fi
    if ((size > offset)); then
      piece=$(tail -c "+$((offset + 1))" "$OUTPUT" | head -c $((size - offset)) | mask)
      printf '%s\n' "$piece" | tr '\r' '\n' | fold --bytes --width 2000 || return
      offset=$size
    fi
  done
}

# report FIELDS: writes these JSON fields, and a time that differs from the last report's.
report() {
  local now
  now=$(date +%s)
  last_report_time=$((now > last_report_time ? now : last_report_time + 1))
  metadata --fail --output /dev/null --request PUT --data-binary "{$1,\"time\":$last_report_time}" \
    "$METADATA/guest-attributes/tpuq/report"
}

# The pauses keep within the metadata server's limit of 10 queries a minute.
report_until_accepted() {
  local pause=2
  report "$1" && return
  log "cannot report the result, perhaps because guest attributes are turned off; trying until it works"
  until sleep "$pause" && report "$1"; do
    pause=$((pause < 8 ? pause * 2 : 15))
  done
}

# Starts the script in the background.
start_script() {
  local script=$STATE/tpuq-run-script slice=0 command
  if [[ $(<"$STATE/tpuq-run-slices") != 1 ]]; then
    slice=$(<"$STATE/instance-id")
    slice=${slice##*-}
  fi
  command=("$BASH" -eo pipefail "$script")
  if [[ $(head -c 2 "$script") == '#!' ]]; then
    chmod +x "$script"
    command=("$script")
  fi
  local home=${HOME:-/root}
  cd "$home" || cd / || exit
  # Job control gives it a process group of its own, so that its `kill 0` spares the wrapper.
  set -m
  env -- "HOME=$home" "${variables[@]}" "TPUQ_SLICE=$slice" "TPUQ_WORKER=$worker" "${command[@]}" \
    </dev/null >>"$OUTPUT" 2>&1 3>&- &
  set +m
}

# systemd makes /run/nologin early in a shutdown.
is_shutting_down() {
  [[ -e /run/nologin || $(metadata --fail "$METADATA/preempted") == TRUE ]]
}

# A shutdown may end the script first, even with 0. This gives it time to end the wrapper too.
wait_out_any_shutdown() {
  local deadline=$((SECONDS + 300))
  sleep 3
  while is_shutting_down && ((SECONDS < deadline)); do
    log "the VM seems to be shutting down, so the script's exit is not reported yet"
    sleep 5
  done
}

# Runs the script, and sets $result to the fields of the final report.
run() {
  local worker identity script_pid exit_code end_time next_report=0 name
  for name in agent-worker-number instance-id tpuq-run-slices tpuq-run-script; do
    require "$name"
  done
  load_variables
  worker=$(<"$STATE/agent-worker-number")
  identity="\"worker\":$worker,\"startTime\":$(date +%s)"
  : >"$OUTPUT"
  : >"$EARLIER_OUTPUT"
  bound_output 3>&- &
  copy_output >&3 &
  start_script
  script_pid=$!

  while true; do
    if ((SECONDS >= next_report)); then
      next_report=$((SECONDS + REPORT_SECONDS))
      report "$identity,\"tail\":\"$(encoded_tail)\"" || log "cannot write the guest attribute tpuq/report"
    fi
    kill -0 "$script_pid" 2>/dev/null || break
    sleep 0.5
  done
  wait "$script_pid"
  exit_code=$?
  end_time=$(date +%s)
  result="$identity,\"tail\":\"$(encoded_tail)\",\"exitCode\":$exit_code,\"endTime\":$end_time"

  wait_out_any_shutdown
  # On a full disk this fails, and the result is reported all the same.
  printf %s "$result" >"$RESULT.new" && sync "$RESULT.new" && mv "$RESULT.new" "$RESULT" && sync "$STATE"
  log "the script exited with $exit_code"
}

main() {
  local result
  mkdir -p "$STATE" && chmod 700 "$STATE" || exit
  # From here only descriptor 3 leads to the start-up log, so that losing the log cannot end the wrapper.
  exec 3>&1 >"$STATE/wrapper.log" 2>&1
  if [[ -s $RESULT ]]; then
    log "the script ended before this boot, and is not run again"
    result=$(<"$RESULT")
  else
    run
  fi
  report_until_accepted "$result"
}

main

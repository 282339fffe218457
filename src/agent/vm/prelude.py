"""What a shell runs before a script, so that it leaves notes of failures that its exit code does not show.

BASH_ENV takes it into the bash scripts that the script starts. A note is a line: its kind, the shell's ID and details.
"""

from __future__ import annotations

import re
import shlex
from pathlib import Path

# Both bash and Python read these two. Wrappers such as gcloud, and configure, have no such ending.
SCRIPT_NAME = r"\.(ba)?sh$"
INSTALLER_NAME = r"([Ii]nstall|(conda|forge)[-.3])[^/]*$"

BARE_WAIT = re.compile(rb"(?m)\bwait[ \t]*(?:$|[;&|)#<>]|\d>)")
_SHELL = re.compile(rb"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]*)?)?(?:\S*/)?(bash|dash|sh)(?:[ \t][^\n]*)?\n")

_BASH = r"""
_tpuq_note() { { echo "$1" $$ "${@:2}" >>@NOTES@ || :; } 2>/dev/null; }
_tpuq_end() {
  local code=$?
  _tpuq_note exit "$code"
  LC_ALL=C builtin jobs -l >>@NOTES@ || :
  return "$code"
}
# A bare `wait` returns 0 and forgets the codes. This one also returns 0, but it first notes each job that failed.
# The jobs are listed into a file, since `$(jobs)` leaves out some that have ended.
wait() {
  { local - _tpuq_jobs _tpuq_job _tpuq_code _tpuq_list=@NOTES@.$BASHPID; set +x; } 2>/dev/null
  if (($#)); then
    builtin wait "$@" && _tpuq_code=0 || _tpuq_code=$?
    # `wait $a $b` drops the code of $a, unless the script tests the result. A test turns `set -e` off.
    (($# > 1 && _tpuq_code == 0)) && local _tpuq_drops=$(builtin trap - ERR; set -e; false; echo no)
    for _tpuq_job; do
      [[ -e /proc/$_tpuq_job ]] && continue
      if [[ ${_tpuq_drops-no} || $1 == -* ]]; then
        _tpuq_note wait "$_tpuq_job"
      else
        builtin wait "$_tpuq_job" 2>/dev/null || case $? in 127) ;; *) _tpuq_note failed "$_tpuq_job" "$?" ;; esac
      fi
    done
    return "$_tpuq_code"
  fi
  _tpuq_note wait
  if { builtin jobs -p >|"$_tpuq_list" && mapfile -t _tpuq_jobs <"$_tpuq_list"; } 2>/dev/null; then
    for _tpuq_job in "${_tpuq_jobs[@]}"; do
      builtin wait "$_tpuq_job" && continue
      _tpuq_code=$?
      # A signal that has a trap ends a wait early.
      [[ $'\n'$(builtin jobs -pr)$'\n' == *$'\n'"$_tpuq_job"$'\n'* ]] && return "$_tpuq_code"
      _tpuq_note failed "$_tpuq_job" "$_tpuq_code"
    done
  fi
  builtin wait || return
}
# A job may answer a request to end with any code.
kill() {
  { local - job; set +x; } 2>/dev/null
  if [[ ${1-} == @([0-9%]*|-?(SIG)@(TERM|INT|HUP|15|2|1)) ]]; then
    for job; do
      [[ $job == %* ]] && job=$(builtin jobs -p "$job" 2>/dev/null || :)
      [[ $job == [1-9]* && -e /proc/$job ]] && _tpuq_note kill "$job"
    done
  fi
  builtin kill "$@" || return
}
builtin trap '{ _tpuq_end && :; } 2>/dev/null' EXIT
# This joins the script's first EXIT trap to ours. A function cannot pass on the other special traps.
if [[ $_tpuq_text == *trap* && ! $_tpuq_text =~ RETURN|DEBUG|trap\ -[-\ A-Z]*ERR ]]; then
  trap() {
    { local -; set +x; } 2>/dev/null
    builtin trap "$@" || return
    ((BASHPID == $$)) || return 0
    eval "set -- $(builtin trap -p EXIT)"
    [[ ${3-} == *_tpuq_end* ]] && return
    builtin trap -- "{ _tpuq_end && :; } 2>/dev/null; ${3-}" EXIT
    unset -f trap
  }
fi
_tpuq_note shell "$_tpuq_file"
"""

# Third parties' scripts are left alone. So is a `bash -c` without a job, since an EXIT trap would prevent its exec.
_NESTED = r"""{
_tpuq_text=${BASH_EXECUTION_STRING-} _tpuq_file=
if [[ ! $_tpuq_text ]]; then
  # bash 5.0 has not set $0 yet.
  while IFS= read -rd '' _tpuq_file && [[ $_tpuq_file -ef $BASH || ! -f $_tpuq_file ]]; do :; done </proc/$$/cmdline
  if [[ $_tpuq_file =~ @SCRIPT_NAME@ && ! $_tpuq_file =~ @INSTALLER_NAME@ ]]; then
    _tpuq_text=$(<"$_tpuq_file")
    [[ $_tpuq_file == /* ]] || _tpuq_file=$PWD/$_tpuq_file
  else
    BASH_ENV=${TPUQ_BASH_ENV-} _tpuq_file=
  fi
fi
_tpuq_pattern='[^&<>|]&([^&>]|$)'
if [[ $_tpuq_file || $_tpuq_text =~ $_tpuq_pattern ]]; then
@BASH@
fi
unset _tpuq_text _tpuq_file _tpuq_pattern
} 2>/dev/null
{ [[ ! -r ${TPUQ_BASH_ENV-} ]]; } 2>/dev/null || . "$TPUQ_BASH_ENV"
"""


def waits_by_id(script: bytes) -> bool:
    code = re.sub(rb"(?m)^[ \t]*#.*", b"", script)
    return len(re.findall(rb"\bwait\b", code)) > len(BARE_WAIT.findall(code))


def line_prelude(script: bytes, failure: Path) -> str:
    """Under the default shell, it notes the command that ends the script."""
    if script.startswith(b"#!"):
        return ""
    if_fatal = f'[[ $- == *e* && $BASH_SUBSHELL == 0 ]] && echo "$_tpuq_failure" >|{shlex.quote(str(failure))}'
    prelude = _trap(f'_tpuq_failure="$? $LINENO ${{BASH_SOURCE-}}"; {if_fatal}', "ERR")
    # This takes the trap into functions. It would do the same to a trap that the script sets.
    return prelude if re.search(rb"\bERR\b", script) else prelude + "set -E\n"


def jobs_prelude(script: bytes, notes: Path, nested: Path) -> str:
    shell = _SHELL.match(script)
    if script.startswith(b"#!") and not shell:
        return ""
    quoted_notes, quoted_nested = shlex.quote(str(notes)), shlex.quote(str(nested))
    prelude = (
        f'[ "${{BASH_ENV-}}" = {quoted_nested} ] || export TPUQ_BASH_ENV="${{BASH_ENV-}}" BASH_ENV={quoted_nested}\n'
    )
    if not shell or shell[1] == b"bash":
        bash = _BASH.replace("@NOTES@", quoted_notes)
        return f'{prelude}_tpuq_text=$(<"$0") _tpuq_file=$0{bash}unset _tpuq_text _tpuq_file\n'
    # dash also lists the jobs that the script has waited for.
    if waits_by_id(script):
        return prelude
    return prelude + _trap(f'{{ echo "exit $$ $?"; LC_ALL=C jobs -l; }} >>{quoted_notes}', "EXIT")


def nested_prelude(notes: Path) -> str:
    text = _NESTED.replace("@SCRIPT_NAME@", SCRIPT_NAME).replace("@INSTALLER_NAME@", INSTALLER_NAME)
    return text.replace("@BASH@", _BASH).replace("@NOTES@", shlex.quote(str(notes)))


def _trap(command: str, condition: str) -> str:
    # It is one line, or $LINENO would be off. Without stderr, `set -x` does not show it.
    return f"trap {shlex.quote(f'{{ {command} || :; }} 2>/dev/null')} {condition}\n"

{{- define "tpuq.name" -}}
{{ if contains "tpuq" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-tpuq" .Release.Name | trunc 54 | trimSuffix "-" }}{{ end }}
{{- end }}

{{/* For what has no namespace, or stands in another: releases of one name must not collide. */}}
{{- define "tpuq.globalName" -}}
{{ include "tpuq.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "tpuq.account" -}}
{{ .Values.serviceAccount.name | default (include "tpuq.name" .) }}
{{- end }}

{{- define "tpuq.selector" -}}
app.kubernetes.io/name: tpuq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tpuq.labels" -}}
{{ include "tpuq.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. */}}
{{- define "tpuq.metadata" -}}
name: {{ include "tpuq.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tpuq.labels" . | nindent 2 }}
{{- end }}

{{- define "tpuq.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpuq.account" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "tpuq.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# A Service named tpuq would otherwise set variables that start with TPUQ_, as flags do.
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tpuq.container" -}}
{{- if regexMatch ":[^/]*$" .Values.image.repository -}}
{{- fail "image.repository has a tag; move that to image.tag" -}}
{{- end -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* The files of /etc/tpuq. */}}
{{- define "tpuq.files" -}}
{{- $files := dict }}
{{- with .Values.grants }}
{{- $_ := set $files "config.yaml" (dict "grants" . | toYaml) }}
{{- end }}
{{- with .Values.credentials.federation }}
{{- if .provider }}
{{- $_ := set $files "federation.json" (dict
  "type" "external_account"
  "audience" (printf "//iam.googleapis.com/%s" .provider)
  "subject_token_type" "urn:ietf:params:oauth:token-type:jwt"
  "token_url" .tokenUrl
  "credential_source" (dict "file" "/var/run/tpuq/token") | toJson) }}
{{- end }}
{{- end }}
{{- toYaml $files }}
{{- end }}

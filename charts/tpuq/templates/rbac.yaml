{{- $name := include "tpuq.globalName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tpuq.account" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# It grants nothing by itself. With `namespaces`, it is bound in those alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
rules:
  - apiGroups: [tpuq.dev]
    resources: [queuedresources, runs]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [tpuq.dev]
    resources: [queuedresourcesets]
    verbs: [get, list, watch, patch]
  - apiGroups: [tpuq.dev]
    resources: [queuedresources/status, queuedresourcesets/status, runs/status]
    verbs: [patch]
  # Lets a set's children hold up its foreground deletion.
  - apiGroups: [tpuq.dev]
    resources: [queuedresourcesets/finalizers, runs/finalizers]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # For publish, and ConfigMaps for metadataFrom too.
  - apiGroups: [""]
    resources: [configmaps, services, endpoints]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, delete]
  {{- if (.Values.jobs).enabled }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [tpuq.dev]
    resources: [queuedresourcesettemplates]
    verbs: [get]
  - apiGroups: [tpuq.dev]
    resources: [queuedresourcesets]
    verbs: [create, delete]
  {{- end }}
  {{- if .Values.rbac.readSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  {{- if .Values.namespaces }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [{{ quote $name }}]
    verbs: [get, patch]
  {{- end }}
{{- range .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "tpuq.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
{{ include "tpuq.subjects" $ }}
{{- end }}
---
# ChipQuotas are in no namespace, so these rights are cluster-wide even with `namespaces`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}:quotas
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
rules:
  - apiGroups: [tpuq.dev]
    resources: [chipquotas]
    verbs: [list, watch]
  - apiGroups: [tpuq.dev]
    resources: [chipquotas/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}:quotas
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $name }}:quotas"}
{{ include "tpuq.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tpuq.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tpuq-{{ .Values.installationId | replace "_" "-" }}-leader]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tpuq.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "tpuq.name" . }}}
{{ include "tpuq.subjects" . }}
---
# Every operator of an installation, in this release or not, elects on one Lease in kube-public.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tpuq-{{ .Values.installationId | replace "_" "-" }}-{{ .Values.installationId | sha256sum | trunc 8 }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels:
    {{- include "tpuq.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
{{ include "tpuq.subjects" . }}

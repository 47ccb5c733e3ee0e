{{- $name := include "llm-sandbox.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
---
# The number of replicas tells a pod its peers, and a scale-in from an upgrade.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}

{{- if .Values.admissionPolicy.enabled -}}
{{- if or (eq .Release.Namespace "default") (hasPrefix "kube-" .Release.Namespace) -}}
  {{- fail "install this into a namespace of its own, with --namespace: the chart admits no other pod to it" -}}
{{- end -}}
{{- $name := include "llm-sandbox.name" . -}}
{{- $policy := printf "%s.%s" $name .Release.Namespace -}}
# The namespace admits privileged pods, so whoever could start a pod in it would be root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels: {{- include "llm-sandbox.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
  validations:
    - message: This namespace is only for the pods of the StatefulSet {{ $name }}.
      expression: >-
        request.operation != 'CREATE' || (
          request.userInfo.username in ['system:serviceaccount:kube-system:statefulset-controller', 'system:kube-controller-manager'] &&
          has(object.metadata.ownerReferences) &&
          object.metadata.ownerReferences.exists(owner, owner.kind == 'StatefulSet' && owner.name == '{{ $name }}'))
    - message: A pod in this namespace cannot be given another image or container.
      expression: >-
        request.operation != 'UPDATE' || (
          !has(object.spec.ephemeralContainers) &&
          object.spec.containers.map(c, c.image) == oldObject.spec.containers.map(c, c.image) &&
          object.spec.?initContainers.orValue([]).map(c, c.image) == oldObject.spec.?initContainers.orValue([]).map(c, c.image))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels: {{- include "llm-sandbox.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
{{- end }}

{{- with .Values.autoscaling -}}
{{- if .enabled -}}
{{- if or (lt (int $.Values.replicas) 1) (lt (int .maxReplicas) (int $.Values.replicas)) -}}
  {{- fail "with the autoscaler, replicas must be from 1 to autoscaling.maxReplicas" -}}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "llm-sandbox.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "llm-sandbox.name" $ }}}
  minReplicas: {{ int $.Values.replicas }}
  maxReplicas: {{ int .maxReplicas }}
  # CPU would miss the sessions that are idle.
  metrics:
    - type: Pods
      pods:
        metric: {name: llm_sandbox_sessions}
        target: {type: AverageValue, averageValue: {{ mul $.Values.maxSessions .targetPercent 10 }}m}
{{- end }}
{{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "llm-sandbox.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.quota.enabled }}
{{- $most := max .Values.replicas .Values.autoscaling.maxReplicas }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
spec:
  hard: {{- mergeOverwrite (dict "persistentvolumeclaims" $most) .Values.quota.hard | toYaml | nindent 4 }}
{{- end }}

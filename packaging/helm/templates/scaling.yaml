{{- $most := int .Values.replicas -}}
{{- with .Values.autoscaling -}}
{{- if .enabled -}}
{{- if or (lt $most 1) (lt (int .maxReplicas) $most) -}}
  {{- fail "with the autoscaler, replicas must be from 1 to autoscaling.maxReplicas" -}}
{{- end -}}
{{- $most = int .maxReplicas -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "llm-sandbox.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "llm-sandbox.name" $ }}}
  minReplicas: {{ int $.Values.replicas }}
  maxReplicas: {{ $most }}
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
{{- if lt (int (dig "pods" $most .Values.quota.hard)) $most }}
  {{- fail (printf "quota.hard has no room for %d replicas: raise pods, and the other values with it" $most) }}
{{- end }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
spec:
  hard: {{- toYaml .Values.quota.hard | nindent 4 }}
{{- end }}

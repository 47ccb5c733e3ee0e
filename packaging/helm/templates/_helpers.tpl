{{- define "llm-sandbox.name" -}}
{{- ternary .Release.Name (printf "%s-llm-sandbox" .Release.Name) (contains "llm-sandbox" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "llm-sandbox.selector" -}}
app.kubernetes.io/name: llm-sandbox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "llm-sandbox.labels" -}}
{{ include "llm-sandbox.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of an object that has the release's name. */}}
{{- define "llm-sandbox.metadata" -}}
name: {{ include "llm-sandbox.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "llm-sandbox.labels" . | nindent 2 }}
{{- end -}}

{{- define "llm-sandbox.secret" -}}
{{ .Values.auth.existingSecret | default (include "llm-sandbox.name" .) }}
{{- end -}}

{{/* The daemon's settings, as YAML. In a value, $$ stands for $. */}}
{{- define "llm-sandbox.settings" -}}
{{- $settings := dict -}}
{{- range $name, $value := .Values.settings -}}
  {{- $_ := set $settings $name (ternary (toString $value) (toJson $value) (kindIs "string" $value) | replace "$" "$$") -}}
{{- end -}}
{{- $own := dict
  "LLM_SANDBOX_TOKEN_FILE" "/etc/llm-sandbox/token"
  "SANDBOX_LISTEN" ":8900"
  "SANDBOX_METRICS_LISTEN" ":8901"
  "SANDBOX_HIBERNATE_AT_STOP" "1"
  "SANDBOX_MAX_SESSIONS" (toJson .Values.maxSessions)
  "SANDBOX_IMAGE" .Values.sandboxImages.default
  "SANDBOX_ALLOWED_IMAGES" (join "," .Values.sandboxImages.allowed)
  "SANDBOX_REGISTRY_AUTH_FILE" (ternary "" "/etc/llm-sandbox-registry/.dockerconfigjson" (empty .Values.sandboxImages.pullSecret)) -}}
{{- $fixed := list "SANDBOX_NODE_ID" "SANDBOX_PEERS" "SANDBOX_STATE_DIR" "SANDBOX_RUN_DIR" "SANDBOX_CONTAINERD_ADDRESS" "SANDBOX_TLS_CERT" "SANDBOX_TLS_KEY" -}}
{{- range concat (keys $own) $fixed -}}
  {{- if hasKey $settings . -}}
    {{- fail (printf "settings.%s is the chart's to set: see values.yaml for the value that takes its place" .) -}}
  {{- end -}}
{{- end -}}
{{- with .Values.cluster -}}
  {{- $ranges := concat .podCIDRs .serviceCIDRs .nodeCIDRs (list "$(NODE_ADDRESSES)" (get $settings "SANDBOX_DENY_CIDRS")) -}}
  {{- $_ := set $own "SANDBOX_DENY_CIDRS" (compact $ranges | join ",") -}}
  {{- $_ = set $own "SANDBOX_DENY_DOMAINS" (list .domain (get $settings "SANDBOX_DENY_DOMAINS") | compact | join ",") -}}
{{- end -}}
{{- toYaml (mergeOverwrite $settings $own) -}}
{{- end -}}

{{- with .Values.auth -}}
{{- if and .existingSecret (or .token .keys .services) -}}
  {{- fail "auth.existingSecret takes the place of auth.token, auth.keys and auth.services: put those into that Secret" -}}
{{- else if not .existingSecret -}}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (include "llm-sandbox.name" $) | dig "data" dict -}}
apiVersion: v1
kind: Secret
metadata: {{- include "llm-sandbox.metadata" $ | nindent 2 }}
data:
  token: {{ coalesce (b64enc .token) (get $kept "token") (randAlphaNum 48 | b64enc) | quote }}
  {{- with coalesce (b64enc .keys) (get $kept "keys.json") }}
  keys.json: {{ quote . }}
  {{- end }}
  {{- with coalesce (b64enc .services) (get $kept "services.yaml") }}
  services.yaml: {{ quote . }}
  {{- end }}
{{- end -}}
{{- end }}

{{- with .Values.auth -}}
{{- if and .existingSecret (or .token .keys .services) -}}
  {{- fail "auth.existingSecret takes the place of auth.token, auth.keys and auth.services: put those into that Secret" -}}
{{- else if not .existingSecret -}}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (include "llm-sandbox.name" $) | dig "data" "token" "" | b64dec -}}
apiVersion: v1
kind: Secret
metadata: {{- include "llm-sandbox.metadata" $ | nindent 2 }}
data:
  token: {{ coalesce .token $kept (randAlphaNum 48) | b64enc | quote }}
  {{- with .keys }}
  keys.json: {{ b64enc . | quote }}
  {{- end }}
  {{- with .services }}
  services.yaml: {{ b64enc . | quote }}
  {{- end }}
{{- end -}}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  {{- include "llm-sandbox.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "llm-sandbox.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "llm-sandbox.name" . }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "llm-sandbox.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica that drains is not ready, and still owns its sessions.
  publishNotReadyAddresses: true
  selector: {{- include "llm-sandbox.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8900}
    - {name: metrics, port: 8901}

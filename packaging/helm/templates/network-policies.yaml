{{- if .Values.networkPolicy.enabled -}}
{{- $name := include "llm-sandbox.name" . -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-callers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "llm-sandbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "llm-sandbox.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8900}]
      from:
        - podSelector:
            matchLabels: {{- include "llm-sandbox.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.callers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* An empty list would admit everyone. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 8901}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
---
# Sessions' packets leave with the pod's address, so this also stands behind the daemon's own rules.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-egress
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "llm-sandbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "llm-sandbox.selector" . | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 8900}]
      to:
        - podSelector:
            matchLabels: {{- include "llm-sandbox.selector" . | nindent 14 }}
    {{- with .Values.cluster }}
    # Network plugins differ in whether they see a Service's address or its endpoint's.
    - ports: [{port: 443}, {port: 6443}, {port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to:
        {{- range concat .serviceCIDRs .nodeCIDRs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              {{- $private := list "10.0.0.0/8" "100.64.0.0/10" "168.63.129.16/32" "169.254.0.0/16" "172.16.0.0/12" "192.168.0.0/16" }}
              {{- range concat $private .podCIDRs .serviceCIDRs .nodeCIDRs | uniq }}
              {{- if not (contains ":" .) }}
              - {{ . }}
              {{- end }}
              {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- $name := include "llm-sandbox.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "llm-sandbox.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- else }}
  {{- /* The autoscaler's number must stay. Leaving out a field that Helm has set would reset it to 1. */}}
  {{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  replicas: {{ .spec.replicas | default $.Values.replicas | int }}
  {{- end }}
  {{- end }}
  serviceName: {{ $name }}-peers
  # Otherwise a replica that drains would hold up every other's replacement. Upgrades still go one pod at a time.
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: {{ .Values.storage.whenUninstalled }}
    whenScaled: Retain
  selector:
    matchLabels: {{- include "llm-sandbox.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "llm-sandbox.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # Their names would look like misspelt settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.hibernateSeconds }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: llm-sandbox
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # A privileged container has no cgroup namespace unless it makes one. tini reaps the shims.
          command: [unshare, --cgroup, tini, --, llm-sandbox, pod]
          args:
            - --peers={{ $name }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.cluster.domain }}
            - --drain={{ int .Values.drainSeconds }}s
          securityContext:
            privileged: true
          env:
            - name: NODE_ADDRESSES
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIPs
            {{- range $setting, $value := include "llm-sandbox.settings" . | fromYaml }}
            {{- if $value }}
            - name: {{ $setting }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8900}
            - {name: metrics, containerPort: 8901}
          # Equal, so that the node evicts this pod last and keeps its memory free for it.
          resources:
            requests: {{- toYaml .Values.resources | nindent 14 }}
            limits: {{- toYaml .Values.resources | nindent 14 }}
          startupProbe:
            exec:
              command: [llm-sandbox, prepare]
            periodSeconds: 5
            timeoutSeconds: 960
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # The container restarts a stuck daemon by itself, so this is the last resort.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/llm-sandbox}
            - {name: run, mountPath: /run}
            - {name: auth, mountPath: /etc/llm-sandbox, readOnly: true}
            {{- if .Values.sandboxImages.pullSecret }}
            - {name: registry, mountPath: /etc/llm-sandbox-registry, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: run
          emptyDir: {medium: Memory}
        - name: auth
          secret: {secretName: {{ include "llm-sandbox.secret" . | quote }}, defaultMode: 256}
        {{- with .Values.sandboxImages.pullSecret }}
        - name: registry
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}

{{- $user := include "guichet.user" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "guichet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "guichet.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "guichet.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "guichet.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- with $user }}
        runAsUser: {{ . }}
        runAsGroup: {{ . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "guichet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [guichet-operator]
          args:
            - {{ printf "--broker-image=%s" (include "guichet.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --lease={{ include "guichet.name" . }}
            - {{ printf "--log=%s" .Values.logLevel | quote }}
            {{- if eq .Values.logFormat "json" }}
            - --log-format=json
            {{- end }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--image-pull-secret=%s" . | quote }}
            {{- end }}
            {{- with $user }}
            - --run-as-user={{ . }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- with .Values.clusterDomain }}
            - --cluster-domain={{ . }}
            {{- end }}
            {{- if include "guichet.outlivesNamespaces" . }}
            - --retain-volumes
            {{- end }}
          env:
            - name: GUICHET_POD_IPS
              valueFrom: {fieldRef: {fieldPath: status.podIPs}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "guichet.selector" . | nindent 20 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}

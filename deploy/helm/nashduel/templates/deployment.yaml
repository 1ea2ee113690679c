{{- $judgeFiles := include "nashduel.judgeFiles" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nashduel.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupTimeout 600 }}
  strategy:
    {{- toYaml .Values.strategy | nindent 4 }}
  selector:
    matchLabels:
      {{- include "nashduel.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nashduel.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- /* The service reads these files once, so a change to them must replace the pods. */}}
      {{- with $judgeFiles }}
      {{- $_ := set $annotations "checksum/judges" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # A Service named nashduel would otherwise set NASHDUEL_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The period includes the preStop delay.
      terminationGracePeriodSeconds: {{ add .Values.preStopDelay .Values.requestTimeout 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nashduel.selector" . | nindent 14 }}
      containers:
        - name: nashduel
          {{- $tag := .Values.image.tag | default (printf "%s-%s" .Chart.AppVersion .Values.image.accelerator) }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            {{- include "nashduel.env" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupTimeout 2 }}
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          # Patient, because a restart under load moves that load to the other pods.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep:
                seconds: {{ .Values.preStopDelay }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            {{- if .Values.auth.enabled }}
            # The whole volume, because a subPath would not see new keys.
            - name: keys
              mountPath: /etc/nashduel
              readOnly: true
            {{- end }}
            {{- if $judgeFiles }}
            - name: judges
              mountPath: /etc/nashduel-judges
              readOnly: true
            {{- end }}
            {{- if .Values.model.volume }}
            - name: model
              mountPath: /models
              readOnly: true
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # Twice the bound on the cache of kernels that the image lacks.
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
        {{- if .Values.auth.enabled }}
        - name: keys
          secret:
            secretName: {{ include "nashduel.secretName" . }}
            defaultMode: 288  # 0440
            items:
              - key: {{ .Values.auth.secretKey | quote }}
                path: api-keys
        {{- end }}
        {{- if $judgeFiles }}
        - name: judges
          configMap:
            name: {{ include "nashduel.judgesName" . }}
        {{- end }}
        {{- with .Values.model.volume }}
        - name: model
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

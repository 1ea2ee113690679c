{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "nashduel.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "nashduel.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- with .Values.autoscaling.metrics }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ .Values.autoscaling.targetCPUUtilization }}
    {{- end }}
    {{- with .Values.autoscaling.targetWaitingJudgeCalls }}
    - type: Pods
      pods:
        metric:
          name: nashduel_judge_calls_waiting
        target:
          type: AverageValue
          averageValue: {{ int . | quote }}
    {{- end }}
  behavior:
    # Compiling a rare shape takes a core for some seconds, and is no reason for another pod.
    scaleUp:
      stabilizationWindowSeconds: 60
{{- end }}

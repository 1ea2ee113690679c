image:
  # No image is published: build deploy/Dockerfile and push it to your own registry.
  repository: nashduel
  # By default the chart's appVersion and the accelerator, such as 0.2.0-cpu.
  tag: ""
  # The image's ACCELERATOR: cpu, cuda12, cuda13 or tpu.
  accelerator: cpu
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # false lets in everyone who can reach the pods.
  enabled: true
  # With neither of the next two, a key is made on install and kept across upgrades.
  keys: []
  # A Secret of your own. GitOps tools need it: they cannot look up the key of the last install.
  existingSecret: ""
  # The Secret's entry, which holds one key a line.
  secretKey: api-keys

# For requests with texts, give a trained model, a judge's server, or a panel.
model:
  # The source of a volume, which is mounted read-only: {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # The folder in it that `nashduel train` wrote.
  path: model
encoder:
  # The folder in the model's volume with tokenizer.json and model.onnx. Pods never call the hub.
  path: encoder
  # Or an OpenAI-compatible embeddings server, its name for the encoder, and a Secret with its key.
  url: ""
  model: ""
  existingSecret: ""
  secretKey: api-key
judge:
  # A chat server, such as http://vllm:8000/v1, or a reward model's, and its name for the model.
  url: ""
  model: ""
  # A Secret of your own with the server's key.
  existingSecret: ""
  secretKey: api-key
  # The rest take the service's defaults while they are empty.
  # The protocol: chat, vllm, sglang, tei or rerank.
  api: ""
  # How a chat judge's verdict is read: auto, logprobs or text.
  mode: ""
  # More fields for each call: {chat_template_kwargs: {enable_thinking: false}}.
  extraBody: {}
  # The text of a chat judge's message.
  template: ""
  # The calls that each pod makes at once, the seconds for each attempt, and the retries of each.
  concurrency: null
  timeout: null
  retries: null
# Or a panel. Each has a name, a weight, `votes`, and either the fields of `judge` or the `path` of
# a trained model in model.volume:
#   - {name: helpful, weight: 2, api: vllm, url: "http://skywork:8000"}
#   - {name: rubric, url: "https://llm.example.com/v1", model: big, existingSecret: llm}
judges: []

# Seconds. A stopping pod serves for preStopDelay while it leaves the Service, and then has
# requestTimeout to finish.
requestTimeout: 60
preStopDelay: 5
# Seconds that a new pod may take to compile its common kernels.
startupTimeout: 300

# More settings, by name: {NASHDUEL_MAX_PROMPTS: 20000}.
env: {}
envFrom: []

# The service's default limits fit this memory. Its threads follow the CPU limit.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    cpu: 2
    memory: 4Gi

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 8
  # Of the CPU request. One busy thread is 50% of two cores, and small requests use little more.
  targetCPUUtilization: 45
  # Also add pods while each has more judge calls than this waiting, since such a pod uses little
  # CPU. It needs a metrics adapter: see deploy/prometheus-adapter.yaml. 0 is off.
  targetWaitingJudgeCalls: 0
  # These replace the CPU target.
  metrics: []
# Without autoscaling.
replicas: 2

strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 25%
    maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 8000
  annotations: {}

networkPolicy:
  enabled: false
  # Who may connect. Add Prometheus if it runs in another namespace.
  from:
    - podSelector: {}
  # Where the pods may connect: nowhere. A judge's or an encoder's server needs a rule, as does DNS.
  egress: []

serviceMonitor:
  enabled: false
  interval: 30s
  # What your Prometheus selects its monitors by.
  labels: {}

# A ConfigMap for the dashboard sidecar of Grafana's chart.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podLabels: {}
podAnnotations: {}
serviceAccountName: ""
priorityClassName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
volumes: []
volumeMounts: []

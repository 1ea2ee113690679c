# An example: two reward models and a reasoning judge, as a panel.
judges:
  - name: helpful
    weight: 2
    api: vllm
    url: http://helpful:8000
  - name: harmless
    api: tei
    url: http://harmless:8080
  - name: rubric
    url: https://llm.example.com/v1
    model: reasoner
    mode: text
    extraBody: {reasoning_effort: low}
    concurrency: 64
    existingSecret: llm

requestTimeout: 300

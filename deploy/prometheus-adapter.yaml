# Values for the prometheus-adapter chart, which let the autoscaler read the waiting judge calls.
rules:
  custom:
    - seriesQuery: nashduel_judge_calls_waiting{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      # A trainer's calls come in a burst at each step, so one reading would be 0 or all of them.
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[5m]))

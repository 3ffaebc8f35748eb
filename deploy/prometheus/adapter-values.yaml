# Values for the prometheus-adapter chart. They define the metric that the autoscaler reads.
rules:
  custom:
    - seriesQuery: tokendraw_worker_busy_seconds_total{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: tokendraw_worker_load
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[1m]))
        / sum by (<<.GroupBy>>) (tokendraw_workers{<<.LabelMatchers>>})

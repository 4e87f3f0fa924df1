model:
  filters: 64
  detail: true
  skips: true
  dropout: 0.3

# A fixed step needs scans of one length. On other sources, 14 windows are spread over each scan.
windows:
  step: 10

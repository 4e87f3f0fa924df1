atlas: dosenbach160
task: mdd_vs_control
subgroups: pooled
min_site: 10

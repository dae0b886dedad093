# Scored zero-shot by the training cohort's ten folds. Edit the two paths.
scored_by: tcga_hnscc
slides: /data/tcga-cesc/slides
labels:
  table: /data/tcga-cesc/labels.csv
  slide: slide_id
  patient: case_id
  label: hpv_status
  positive: HPV+

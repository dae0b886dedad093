-- CPTAC is all negative, so accuracy is the only metric.
SELECT method, accuracy_mean, accuracy_sd
FROM summary
WHERE cohort = 'cptac_hnscc' AND backbone = 'clam' AND target = 'label' AND level = 'slide'
  AND (method = 'backbone' OR classifier = 'rule' AND weighting = 'attention')
ORDER BY method <> 'backbone', method

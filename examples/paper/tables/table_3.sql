-- Each backbone beside its concepts.
SELECT backbone, method, accuracy_mean, accuracy_sd, auc_mean, auc_sd,
       precision_mean, precision_sd, recall_mean, recall_sd, f1_mean, f1_sd
FROM summary
WHERE cohort = 'tcga_hnscc' AND target = 'label' AND level = 'slide'
  AND (method = 'backbone' OR classifier = 'rule' AND weighting = 'attention')
ORDER BY backbone, method <> 'backbone', method

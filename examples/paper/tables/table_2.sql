-- Ways to discover concepts, each with the rule classifier. The baselines have plain fractions only.
SELECT method, accuracy_mean, accuracy_sd, auc_mean, auc_sd,
       precision_mean, precision_sd, recall_mean, recall_sd, f1_mean, f1_sd, recovery_mean
FROM summary
WHERE cohort = 'tcga_hnscc' AND backbone = 'clam' AND target = 'label' AND level = 'slide'
  AND classifier = 'rule' AND weighting = if(method IN ('aw_h', 'raw_h'), 'attention', 'plain')
ORDER BY list_position(['heatmap', 'dirichlet', 'encoder', 'aw_h', 'raw_h'], method)

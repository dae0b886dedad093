-- CLAM on its own cohort and on the two external ones.
SELECT cohort, accuracy_mean, accuracy_sd, auc_mean, auc_sd,
       precision_mean, precision_sd, recall_mean, recall_sd, f1_mean, f1_sd
FROM summary
WHERE backbone = 'clam' AND method = 'backbone' AND target = 'label' AND level = 'slide'
ORDER BY cohort DESC

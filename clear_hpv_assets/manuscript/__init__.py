"""What a paper on a cohort needs: its tables, its flow of patients and its methods."""

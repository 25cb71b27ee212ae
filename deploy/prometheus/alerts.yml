groups:
  - name: newkind-serving
    rules:
      - alert: NewkindDown
        expr: up{job="newkind-serve"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer. Read its log.

      - alert: NewkindErrors
        expr: |
          sum without (outcome) (rate(newkind_requests_total{outcome="error"}[5m]))
            / sum without (outcome) (rate(newkind_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail through no fault of the client. Read the log.

      - alert: NewkindOverloaded
        expr: |
          sum without (outcome) (rate(newkind_requests_total{outcome=~"overloaded|timeout"}[5m]))
            / sum without (outcome) (rate(newkind_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests are refused or time out. Add replicas.

      - alert: NewkindSlow
        expr: histogram_quantile(0.99, rate(newkind_request_duration_seconds_bucket[5m])) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of requests take over 2.5 s. See which stage has grown.

      - alert: NewkindWorkersRestarting
        # Starts since the service began, less the workers alive, are those that died.
        expr: delta((newkind_worker_starts_total - newkind_workers)[30m:1m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Three or more workers died in half an hour. Check the log and the memory limit.

      - alert: NewkindModelRefused
        expr: increase(newkind_model_swaps_total{outcome="refused"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A new model was refused and the old one still serves. The log says why.

      - alert: NewkindMixedModels
        expr: count without (model) (newkind_model_info) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workers of one service are on different models. Read the log, then restart it.

      - alert: NewkindBadImages
        expr: |
          increase(newkind_image_errors_total[30m]) > 50
          and increase(newkind_image_errors_total[30m])
            > 0.25 * sum without (status) (increase(newkind_predictions_total[30m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the images cannot be read. Check what the clients send.

      # A model flags up to 8% of ordinary traffic, and bursts of similar frames add to the swings.
      # The root is two standard errors of the count.
      - alert: NewkindUnfamiliarImages
        expr: |
          increase(newkind_unfamiliar_total[1h])
            > 0.12 * sum without (status) (increase(newkind_predictions_total[1h]))
              + 2 * sqrt(0.12 * sum without (status) (increase(newkind_predictions_total[1h])))
          and sum without (status) (increase(newkind_predictions_total[1h])) > 200
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 12% of images are unfamiliar. A new class may be arriving, so look at the capture.

      # A service that is usually at 5% shows a new class long before 12% is beyond doubt. The usual
      # share is that of the week that ended two hours ago.
      - record: newkind:unfamiliar_expected:increase1h
        expr: |
          sum without (status) (increase(newkind_predictions_total[1h]))
            * increase(newkind_unfamiliar_total[168h] offset 2h)
            / (sum without (status) (increase(newkind_predictions_total[168h] offset 2h)) > 200)

      - alert: NewkindUnfamiliarRising
        expr: |
          increase(newkind_unfamiliar_total[1h]) > 1.4 * newkind:unfamiliar_expected:increase1h
            > newkind:unfamiliar_expected:increase1h + 2.5 * sqrt(newkind:unfamiliar_expected:increase1h)
          and sum without (status) (increase(newkind_predictions_total[1h])) > 200
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: More images are unfamiliar than last week. Unless the model has changed, look at the capture.

      - alert: NewkindCaptureFailing
        expr: increase(newkind_captured_total{outcome="failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Images cannot be written to the capture. The log says why.

      # Shares of a few images are noise, so this waits for 200 in an hour.
      - alert: NewkindDrift
        expr: |
          newkind_cluster_drift_ratio > 0.3
          and sum without (status) (increase(newkind_predictions_total[1h])) > 200
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The mix of clusters is far from training's. Look at recent images.

  - name: newkind-training
    rules:
      - alert: NewkindTrainingGone
        # A trainer also goes when it has finished, perhaps with its last steps never scraped.
        expr: |
          up{job="newkind-train"} == 0
          and last_over_time(newkind_train_step[2h])
            < 0.9 * last_over_time(newkind_train_planned_steps[2h])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trainer stopped early. Run the same command again to resume.

      - alert: NewkindTrainingStalled
        expr: |
          changes(newkind_train_step[10m]) == 0
          and newkind_train_step < newkind_train_planned_steps
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No step for 15 minutes. Check the other nodes and the shards' storage.

      - alert: NewkindCheckpointOld
        expr: |
          newkind_train_checkpoint_age_seconds > 1800
          and newkind_train_step < newkind_train_planned_steps
        labels: {severity: warning}
        annotations:
          summary: No checkpoint for 30 minutes. Check the disk and train.checkpoint_seconds.

      - alert: NewkindTrainingWaitsForData
        expr: rate(newkind_train_data_wait_seconds_total[10m]) > 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 30% of the time goes to waiting for data. Raise data.workers, or cache views.

      - alert: NewkindClustersUnused
        # It is 0 until the first epoch ends.
        expr: 0 < newkind_train_clusters_in_use < 0.5 * newkind_train_clusters
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over half of the clusters get no image. Check model.classes and the learning rate.

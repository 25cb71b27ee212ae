# promtool test rules deploy/prometheus/alerts.test.yml
# Each alert must fire for the instance `bad`, and for none of the near misses beside it.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="newkind-serve"}', values: 1x5 0x5}
      - {series: 'up{instance="blip", job="newkind-serve"}', values: 1x8 0 1}
    alert_rule_test:
      - alertname: NewkindDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, job: newkind-serve, severity: critical}
            exp_annotations:
              summary: The service does not answer. Read its log.

  - interval: 1m
    input_series:
      - {series: 'newkind_requests_total{instance="bad", outcome="ok"}', values: 0+100x30}
      - {series: 'newkind_requests_total{instance="careless-clients", outcome="ok"}', values: 0+100x30}
      - {series: 'newkind_requests_total{instance="bad", outcome="error"}', values: 0+2x30}
      - {series: 'newkind_requests_total{instance="careless-clients", outcome="error"}', values: 0x30}
      - {series: 'newkind_requests_total{instance="careless-clients", outcome="bad_request"}', values: 0+50x30}
    alert_rule_test:
      - alertname: NewkindErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: Over 1% of requests fail through no fault of the client. Read the log.

  - interval: 1m
    input_series:
      - {series: 'newkind_requests_total{instance="bad", outcome="ok"}', values: 0+100x30}
      - {series: 'newkind_requests_total{instance="rarely", outcome="ok"}', values: 0+100x30}
      - {series: 'newkind_requests_total{instance="bad", outcome="overloaded"}', values: 0+4x30}
      - {series: 'newkind_requests_total{instance="bad", outcome="timeout"}', values: 0+4x30}
      - {series: 'newkind_requests_total{instance="rarely", outcome="overloaded"}', values: 0+4x30}
    alert_rule_test:
      - alertname: NewkindOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: Over 5% of requests are refused or time out. Add replicas.

  - interval: 1m
    input_series:
      - {series: 'newkind_request_duration_seconds_bucket{instance="bad", le="2.5"}', values: 0+950x30}
      - {series: 'newkind_request_duration_seconds_bucket{instance="bad", le="5.0"}', values: 0+1000x30}
      - {series: 'newkind_request_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x30}
      - {series: 'newkind_request_duration_seconds_bucket{instance="quick", le="2.5"}', values: 0+995x30}
      - {series: 'newkind_request_duration_seconds_bucket{instance="quick", le="5.0"}', values: 0+1000x30}
      - {series: 'newkind_request_duration_seconds_bucket{instance="quick", le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - alertname: NewkindSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The slowest 1% of requests take over 2.5 s. See which stage has grown.

  - interval: 1m
    input_series:
      - {series: 'newkind_worker_starts_total{instance="bad"}', values: 8x20 9x3 10x3 11x15}
      - {series: 'newkind_worker_starts_total{instance="redeployed"}', values: 9x20 8x20}
      - {series: 'newkind_worker_starts_total{instance="once"}', values: 8x20 9x20}
      - {series: 'newkind_workers{instance="bad"}', values: 8x45}
      - {series: 'newkind_workers{instance="redeployed"}', values: 8x45}
      - {series: 'newkind_workers{instance="once"}', values: 8x45}
    alert_rule_test:
      - alertname: NewkindWorkersRestarting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Three or more workers died in half an hour. Check the log and the memory limit.

  - interval: 1m
    input_series:
      - {series: 'newkind_model_swaps_total{instance="bad", outcome="refused"}', values: 0x10 1x10}
      - {series: 'newkind_model_swaps_total{instance="long-ago", outcome="refused"}', values: 1x20}
      - {series: 'newkind_model_swaps_total{instance="swapped", outcome="ok"}', values: 0x10 1x10}
    alert_rule_test:
      - alertname: NewkindModelRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, outcome: refused, severity: warning}
            exp_annotations:
              summary: A new model was refused and the old one still serves. The log says why.

  - interval: 1m
    input_series:
      - {series: 'newkind_model_info{instance="bad", model="a"}', values: 1x20}
      - {series: 'newkind_model_info{instance="swapped", model="a"}', values: 2x5 1 stale}
      - {series: 'newkind_model_info{instance="bad", model="b"}', values: 1x20}
      - {series: 'newkind_model_info{instance="swapped", model="b"}', values: _x6 1 2x15}
    alert_rule_test:
      - alertname: NewkindMixedModels
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Workers of one service are on different models. Read the log, then restart it.

  - interval: 1m
    input_series:
      - {series: 'newkind_image_errors_total{instance="bad"}', values: 0+30x50}
      - {series: 'newkind_image_errors_total{instance="busy"}', values: 0+30x50}
      - {series: 'newkind_image_errors_total{instance="quiet"}', values: 0+1x50}
      - {series: 'newkind_predictions_total{instance="bad", status="old"}', values: 0+100x50}
      - {series: 'newkind_predictions_total{instance="busy", status="old"}', values: 0+200x50}
      - {series: 'newkind_predictions_total{instance="quiet", status="old"}', values: 0+1x50}
    alert_rule_test:
      - alertname: NewkindBadImages
        eval_time: 50m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over a fifth of the images cannot be read. Check what the clients send.

  - interval: 1m
    input_series:
      - {series: 'newkind_unfamiliar_total{instance="bad"}', values: 0+14x90}
      - {series: 'newkind_unfamiliar_total{instance="usual"}', values: 0+11x90}
      - {series: 'newkind_unfamiliar_total{instance="chance"}', values: 0+0.75x90}
      - {series: 'newkind_unfamiliar_total{instance="quiet"}', values: 0+0.5x90}
      - {series: 'newkind_predictions_total{instance="bad", status="old"}', values: 0+100x90}
      - {series: 'newkind_predictions_total{instance="usual", status="old"}', values: 0+100x90}
      - {series: 'newkind_predictions_total{instance="chance", status="old"}', values: 0+5x90}
      - {series: 'newkind_predictions_total{instance="quiet", status="old"}', values: 0+1x90}
    alert_rule_test:
      - alertname: NewkindUnfamiliarImages
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over 12% of images are unfamiliar. A new class may be arriving, so look at the capture.

  - interval: 1m
    input_series:
      - {series: 'newkind_unfamiliar_total{instance="bad"}', values: 0+4x200 807+7x100}
      - {series: 'newkind_unfamiliar_total{instance="usual"}', values: 0+7x301}
      - {series: 'newkind_unfamiliar_total{instance="slight"}', values: 0+4x200 805+5x100}
      - {series: 'newkind_unfamiliar_total{instance="chance"}', values: 0+0.2x200 40.3+0.3x100}
      - {series: 'newkind_predictions_total{instance="bad", status="old"}', values: 0+100x301}
      - {series: 'newkind_predictions_total{instance="usual", status="old"}', values: 0+100x301}
      - {series: 'newkind_predictions_total{instance="slight", status="old"}', values: 0+100x301}
      - {series: 'newkind_predictions_total{instance="chance", status="old"}', values: 0+5x301}
    alert_rule_test:
      - alertname: NewkindUnfamiliarRising
        eval_time: 300m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: More images are unfamiliar than last week. Unless the model has changed, look at the capture.

  - interval: 1m
    input_series:
      - {series: 'newkind_captured_total{instance="bad", outcome="failed"}', values: 0+1x30}
      - {series: 'newkind_captured_total{instance="once", outcome="failed"}', values: 0x20 1x10}
      - {series: 'newkind_captured_total{instance="busy", outcome="dropped"}', values: 0+1x30}
    alert_rule_test:
      - alertname: NewkindCaptureFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, outcome: failed, severity: warning}
            exp_annotations:
              summary: Images cannot be written to the capture. The log says why.

  - interval: 1m
    input_series:
      - {series: 'newkind_cluster_drift_ratio{instance="bad"}', values: 0.4x90}
      - {series: 'newkind_cluster_drift_ratio{instance="usual"}', values: 0.1x90}
      - {series: 'newkind_cluster_drift_ratio{instance="quiet"}', values: 0.9x90}
      - {series: 'newkind_predictions_total{instance="bad", status="old"}', values: 0+10x90}
      - {series: 'newkind_predictions_total{instance="usual", status="old"}', values: 0+10x90}
      - {series: 'newkind_predictions_total{instance="quiet", status="old"}', values: 0+1x90}
    alert_rule_test:
      - alertname: NewkindDrift
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The mix of clusters is far from training's. Look at recent images.

  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="newkind-train"}', values: 1x10 0x20}
      - {series: 'up{instance="finished", job="newkind-train"}', values: 1x10 0x20}
      - {series: 'up{instance="never-ran", job="newkind-train"}', values: 0x30}
      - {series: 'newkind_train_step{instance="bad", job="newkind-train"}', values: 0+50x10 stale}
      - {series: 'newkind_train_step{instance="finished", job="newkind-train"}', values: 0+98x10 stale}
      - {series: 'newkind_train_planned_steps{instance="bad", job="newkind-train"}', values: 1000x10 stale}
      - {series: 'newkind_train_planned_steps{instance="finished", job="newkind-train"}', values: 1000x10 stale}
    alert_rule_test:
      - alertname: NewkindTrainingGone
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, job: newkind-train, severity: warning}
            exp_annotations:
              summary: The trainer stopped early. Run the same command again to resume.

  - interval: 1m
    input_series:
      - {series: 'newkind_train_step{instance="bad"}', values: 0+10x10 100x20}
      - {series: 'newkind_train_step{instance="running"}', values: 0+10x30}
      - {series: 'newkind_train_step{instance="exporting"}', values: 1000x30}
      - {series: 'newkind_train_step{instance="caching"}', values: 0x30}
      - {series: 'newkind_train_planned_steps{instance="bad"}', values: 1000x30}
      - {series: 'newkind_train_planned_steps{instance="running"}', values: 1000x30}
      - {series: 'newkind_train_planned_steps{instance="exporting"}', values: 1000x30}
      - {series: 'newkind_train_planned_steps{instance="caching"}', values: 0x30}
    alert_rule_test:
      - alertname: NewkindTrainingStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: No step for 15 minutes. Check the other nodes and the shards' storage.

  - interval: 1m
    input_series:
      - {series: 'newkind_train_checkpoint_age_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'newkind_train_checkpoint_age_seconds{instance="saving"}', values: 60x40}
      - {series: 'newkind_train_checkpoint_age_seconds{instance="exporting"}', values: 0+60x40}
      - {series: 'newkind_train_step{instance="bad"}', values: 500x40}
      - {series: 'newkind_train_step{instance="saving"}', values: 500x40}
      - {series: 'newkind_train_step{instance="exporting"}', values: 1000x40}
      - {series: 'newkind_train_planned_steps{instance="bad"}', values: 1000x40}
      - {series: 'newkind_train_planned_steps{instance="saving"}', values: 1000x40}
      - {series: 'newkind_train_planned_steps{instance="exporting"}', values: 1000x40}
    alert_rule_test:
      - alertname: NewkindCheckpointOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: No checkpoint for 30 minutes. Check the disk and train.checkpoint_seconds.

  - interval: 1m
    input_series:
      - {series: 'newkind_train_data_wait_seconds_total{instance="bad"}', values: 0+30x30}
      - {series: 'newkind_train_data_wait_seconds_total{instance="fed"}', values: 0+3x30}
    alert_rule_test:
      - alertname: NewkindTrainingWaitsForData
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over 30% of the time goes to waiting for data. Raise data.workers, or cache views.

  - interval: 1m
    input_series:
      - {series: 'newkind_train_clusters_in_use{instance="bad"}', values: 20x20}
      - {series: 'newkind_train_clusters_in_use{instance="spread"}', values: 95x20}
      - {series: 'newkind_train_clusters_in_use{instance="first-epoch"}', values: 0x20}
      - {series: 'newkind_train_clusters{instance="bad"}', values: 100x20}
      - {series: 'newkind_train_clusters{instance="spread"}', values: 100x20}
      - {series: 'newkind_train_clusters{instance="first-epoch"}', values: 100x20}
    alert_rule_test:
      - alertname: NewkindClustersUnused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over half of the clusters get no image. Check model.classes and the learning rate.

default_stage:
  default_modifiers:
    GPTQModifier:
      ignore: ["lm_head"]
      config_groups:
        group_0:
          targets: ["Linear"]
          weights: {"dynamic":false,"group_size":32,"num_bits":4,"strategy":"group","symmetric":true,"type":"int"}

# The built-in splits. docs/datasets.md describes every key.
version: 1

roots:
  data: {env: DATASET, default: datasets}
  vlp: {env: DATASET2, default: datasets}

datasets:
  # Embedded data: drawn on first use, so it needs no download and no variable.
  demo_train:
    description: Drawn scenes of two coloured shapes, four captions each
    source: {format: demo, split: train}
    role: train
    evaluator: retrieval
    expect: 12000
  demo_val:
    description: Drawn scenes that demo_train does not hold
    source: {format: demo, split: val}
    evaluator: retrieval
    expect: 200

  # COCO captions in the official layout.
  coco_captions_train2017:
    description: COCO 2017 training captions
    source:
      format: coco
      root: data
      files: [coco/annotations/captions_train2017.json]
      images: coco/train2017
    role: train
    evaluator: retrieval
    expect: 591753
    obtain: &coco >-
      Download the 2017 images and annotations from https://cocodataset.org/#download
      and unpack them into the folder coco below that root.
  coco_captions_val2017:
    description: COCO 2017 validation captions
    source:
      format: coco
      root: data
      files: [coco/annotations/captions_val2017.json]
      images: coco/val2017
    evaluator: retrieval
    expect: 5000
    obtain: *coco

  # X-Decoder's pre-training data, in ViLT's Arrow shards.
  vlp_coco_train:
    description: COCO, Karpathy training splits without the val2017 images
    source:
      format: arrow
      root: vlp
      files:
        - &coco_shards pretrain_arrows_code224/filtcoco2017val_caption_karpathy_{train,val,restval}.arrow
    role: train
    evaluator: retrieval
    obtain: &vilt >-
      The shards are made as https://github.com/dandelin/ViLT/blob/master/DATA.md describes.
  vlp_vg:
    description: Visual Genome region descriptions
    source:
      format: arrow
      root: vlp
      files:
        - &vg_shards pretrain_arrows_code224/code224_vg.arrow
    role: train
    evaluator: retrieval
    obtain: *vilt
  vlp_sbu:
    description: SBU Captions
    source:
      format: arrow
      root: vlp
      files:
        - &sbu_shards pretrain_arrows_code224/code224_sbu_{0..8}.arrow
    role: train
    evaluator: retrieval
    obtain: *vilt
  vlp_cc3m:
    description: Conceptual Captions 3M
    source:
      format: arrow
      root: vlp
      files:
        - &cc3m_shards pretrain_arrows_code224/code224_conceptual_caption_train_{0..30}.arrow
    role: train
    evaluator: retrieval
    obtain: *vilt
  # One source rather than a concat, so that arr_id counts through all 44 shards as in X-Decoder.
  vlp_train:
    description: COCO, Visual Genome, SBU and Conceptual Captions
    source:
      format: arrow
      root: vlp
      files: [*coco_shards, *vg_shards, *sbu_shards, *cc3m_shards]
    role: train
    evaluator: retrieval
    obtain: *vilt
  vlp_train_filtref:
    description: vlp_train with a COCO part that lacks RefCOCOg's validation images
    source:
      format: arrow
      root: vlp
      files:
        - pretrain_arrows_code224/filtrefval2017_coco_caption_karpathy_{restval,train,val}.arrow
        - *vg_shards
        - *sbu_shards
        - *cc3m_shards
    role: train
    evaluator: retrieval
    obtain: *vilt
  vlp_val:
    description: COCO, Karpathy test split
    source: &karpathy_test
      format: arrow
      root: vlp
      files: [pretrain_arrows_code224/coco_caption_karpathy_test.arrow]
    evaluator: retrieval
    expect: 5000
    obtain: *vilt
  vlp_captioning_val:
    description: COCO, Karpathy test split, for captioning
    source: *karpathy_test
    evaluator: captioning
    expect: 5000
    metadata: &references
      gt_json: {root: data, path: coco/annotations/captions_val2014.json}
    obtain: *vilt
  vlp_val2017:
    description: COCO val2017
    source: &val2017
      format: arrow
      root: vlp
      files: [pretrain_arrows_code224/coco_caption_karpathy_val2017.arrow]
    evaluator: retrieval
    expect: 5000
    obtain: *vilt
  vlp_captioning_val2017:
    description: COCO val2017, for captioning
    source: *val2017
    evaluator: captioning
    expect: 5000
    metadata: *references
    obtain: *vilt

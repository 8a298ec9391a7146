# The default entities: the 80 object classes of COCO, which include the 20 of PASCAL VOC.
# Letter case and regular plurals need no entry. To change the vocabulary, pass a copy as `entities`.

entities: [
  person,
  bicycle, car, motorcycle, airplane, bus, train, truck, boat,
  traffic light, fire hydrant, stop sign, parking meter, bench,
  bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
  backpack, umbrella, handbag, tie, suitcase,
  frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard,
  tennis racket,
  bottle, wine glass, cup, fork, knife, spoon, bowl,
  banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake,
  chair, couch, potted plant, bed, dining table, toilet,
  tv, laptop, mouse, remote, keyboard, cell phone,
  microwave, oven, toaster, sink, refrigerator,
  book, clock, vase, scissors, teddy bear, hair drier, toothbrush,
]

synonyms: {
  # PASCAL VOC's spellings.
  aeroplane: airplane, motorbike: motorcycle, sofa: couch,
  diningtable: dining table, pottedplant: potted plant, tvmonitor: tv,

  # Irregular plurals.
  people: person, children: person, oxen: cow, cattle: cow, geese: bird, busses: bus,

  # Everyday words.
  adult: person, baby: person, boy: person, child: person, gentleman: person, girl: person,
  guy: person, kid: person, lady: person, man: person, pedestrian: person, player: person,
  skateboarder: person, skier: person, snowboarder: person, surfer: person, teenager: person,
  toddler: person, woman: person,

  bike: bicycle, automobile: car, sedan: car, suv: car, taxi: car,
  dirt bike: motorcycle, moped: motorcycle, motor bike: motorcycle, motor cycle: motorcycle,
  aircraft: airplane, airliner: airplane, jet: airplane, jetliner: airplane, plane: airplane,
  minibus: bus, locomotive: train, tram: train, lorry: truck, firetruck: truck,
  canoe: boat, ferry: boat, sailboat: boat, ship: boat, yacht: boat,
  stop light: traffic light, stoplight: traffic light, traffic signal: traffic light,
  hydrant: fire hydrant,

  duck: bird, goose: bird, owl: bird, parrot: bird, pigeon: bird, seagull: bird, swan: bird,
  kitten: cat, kitty: cat, pup: dog, puppy: dog, foal: horse, pony: horse, lamb: sheep,
  bull: cow, calf: cow, ox: cow, grizzly bear: bear, grizzly: bear,

  rucksack: backpack, parasol: umbrella, purse: handbag, bowtie: tie, necktie: tie,
  luggage: suitcase,
  ski: skis, ball: sports ball, mitt: baseball glove, skate board: skateboard,
  snow board: snowboard, surf board: surfboard,
  racket: tennis racket, racquet: tennis racket, tennis racquet: tennis racket,

  wineglass: wine glass, mug: cup, teacup: cup,
  burger: sandwich, hamburger: sandwich, hot-dog: hot dog, hotdog: hot dog, doughnut: donut,
  cupcake: cake,

  armchair: chair, settee: couch, houseplant: potted plant, table: dining table,
  monitor: tv, television: tv, laptop computer: laptop, remote control: remote,
  cellphone: cell phone, mobile phone: cell phone, phone: cell phone, smartphone: cell phone,
  microwave oven: microwave, stove: oven, toaster oven: toaster, fridge: refrigerator,
  teddy: teddy bear, stuffed bear: teddy bear, hair dryer: hair drier, hairdryer: hair drier,
  tooth brush: toothbrush,
}

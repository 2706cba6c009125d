#version 3.7;
global_settings { assumed_gamma 1 max_trace_level 12 }
camera { location <0, 4, -9> look_at 0 }
light_source { <6, 9, -6> rgb 1 area_light x * 2, z * 2, 5, 5 }
plane { y, -1 pigment { checker rgb 0.9, rgb 0.2 } finish { reflection 0.3 } }
#for (I, 0, 23)
  sphere {
    <3 * cos(I * pi / 12), 0.6 * sin(I), 3 * sin(I * pi / 12)>, 0.5
    pigment { rgb <I / 23, 0.4, 1 - I / 23> } finish { reflection 0.5 specular 0.6 }
  }
#end

<mujoco model="dog">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.005" actuatorfrcrange="-22 22"/>
    <geom type="capsule" size="0.015" friction="1"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="hip"><joint range="-1 2.5"/></default>
    <default class="knee"><joint range="-2.6 -0.5"/></default>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.45">
      <freejoint/>
      <geom type="box" size="0.2 0.06 0.04" mass="6"/>
      <body name="fl_hip" pos="0.18 0.1 0">
        <joint name="fl_roll" class="roll"/>
        <geom type="sphere" size="0.03" mass="0.5"/>
        <body name="fl_thigh">
          <joint name="fl_hip" class="hip"/>
          <geom fromto="0 0 -0.06 0 0 -0.2" mass="0.5"/>
          <body name="fl_shin" pos="0 0 -0.2">
            <joint name="fl_knee" class="knee"/>
            <geom fromto="0 0 0 0 0 -0.17" mass="0.12"/>
            <geom type="sphere" size="0.02" pos="0 0 -0.2" mass="0.04"/>
            <site name="fl" pos="0 0 -0.2"/>
          </body>
        </body>
      </body>
      <body name="fr_hip" pos="0.18 -0.1 0">
        <joint name="fr_roll" class="roll"/>
        <geom type="sphere" size="0.03" mass="0.5"/>
        <body name="fr_thigh">
          <joint name="fr_hip" class="hip"/>
          <geom fromto="0 0 -0.06 0 0 -0.2" mass="0.5"/>
          <body name="fr_shin" pos="0 0 -0.2">
            <joint name="fr_knee" class="knee"/>
            <geom fromto="0 0 0 0 0 -0.17" mass="0.12"/>
            <geom type="sphere" size="0.02" pos="0 0 -0.2" mass="0.04"/>
            <site name="fr" pos="0 0 -0.2"/>
          </body>
        </body>
      </body>
      <body name="hl_hip" pos="-0.18 0.1 0">
        <joint name="hl_roll" class="roll"/>
        <geom type="sphere" size="0.03" mass="0.5"/>
        <body name="hl_thigh">
          <joint name="hl_hip" class="hip"/>
          <geom fromto="0 0 -0.06 0 0 -0.2" mass="0.5"/>
          <body name="hl_shin" pos="0 0 -0.2">
            <joint name="hl_knee" class="knee"/>
            <geom fromto="0 0 0 0 0 -0.17" mass="0.12"/>
            <geom type="sphere" size="0.02" pos="0 0 -0.2" mass="0.04"/>
            <site name="hl" pos="0 0 -0.2"/>
          </body>
        </body>
      </body>
      <body name="hr_hip" pos="-0.18 -0.1 0">
        <joint name="hr_roll" class="roll"/>
        <geom type="sphere" size="0.03" mass="0.5"/>
        <body name="hr_thigh">
          <joint name="hr_hip" class="hip"/>
          <geom fromto="0 0 -0.06 0 0 -0.2" mass="0.5"/>
          <body name="hr_shin" pos="0 0 -0.2">
            <joint name="hr_knee" class="knee"/>
            <geom fromto="0 0 0 0 0 -0.17" mass="0.12"/>
            <geom type="sphere" size="0.02" pos="0 0 -0.2" mass="0.04"/>
            <site name="hr" pos="0 0 -0.2"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>

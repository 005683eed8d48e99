<mujoco model="biped">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-1 1" armature="0.01" actuatorfrcrange="-40 40"/>
    <geom type="capsule" size="0.025" friction="1" solref="0.004 1"/>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.6">
      <freejoint/>
      <geom type="box" size="0.06 0.1 0.1" pos="0 0 0.14" mass="7"/>
      <body pos="0 0.09 0">
        <joint name="left_roll" axis="1 0 0"/>
        <joint name="left_hip"/>
        <geom fromto="0 0 0 0 0 -0.25" mass="1"/>
        <body pos="0 0 -0.25">
          <joint name="left_knee" range="0 2"/>
          <geom fromto="0 0 0 0 0 -0.22" mass="0.7"/>
          <body name="left_foot" pos="0 0 -0.25">
            <joint name="left_ankle"/>
            <joint name="left_ankle_roll" axis="1 0 0"/>
            <geom type="box" size="0.1 0.04 0.01" pos="0 0 -0.03" mass="0.3"/>
            <site name="left" pos="0 0 -0.04"/>
          </body>
        </body>
      </body>
      <body pos="0 -0.09 0">
        <joint name="right_roll" axis="1 0 0"/>
        <joint name="right_hip"/>
        <geom fromto="0 0 0 0 0 -0.25" mass="1"/>
        <body pos="0 0 -0.25">
          <joint name="right_knee" range="0 2"/>
          <geom fromto="0 0 0 0 0 -0.22" mass="0.7"/>
          <body name="right_foot" pos="0 0 -0.25">
            <joint name="right_ankle"/>
            <joint name="right_ankle_roll" axis="1 0 0"/>
            <geom type="box" size="0.1 0.04 0.01" pos="0 0 -0.03" mass="0.3"/>
            <site name="right" pos="0 0 -0.04"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
